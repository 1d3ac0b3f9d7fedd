"""Find what is wrong, and say how to fix it."""

import asyncio
from collections import Counter
from dataclasses import replace

import click

from madang.cli.client import running_gateway
from madang.cli.common import AsyncCommand
from madang.cli.output import json_option, print_json, wants_json
from madang.cli.terminal import coloured
from madang.config.home import Home
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.findings import Finding
from madang.ops.doctor import DoctorReport, examine, treat
from madang.ops.doctor.mcp import check_mcp
from madang.store.inbox import queue_text

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}  # the worst first
_ASK_SECONDS = 20


@click.command("doctor", cls=AsyncCommand, help=f"{__doc__} Exits with 1 if there is an error.")
@click.option("--fix", is_flag=True, help="Make a backup, then the repairs that are safe.")
@json_option
async def command(fix: bool) -> None:
    home = Home.from_env()
    result = await (treat if fix else examine)(home)
    found = {(each.id, each.message): each for each in (*await _from_gateway(home), *result.findings)}
    result = replace(result, findings=sorted(found.values(), key=lambda each: list(_COLOURS).index(each.severity)))
    if wants_json():
        print_json(result.to_json())
    else:
        _show(result)
    if not result.ok:
        raise click.exceptions.Exit(1)


async def _from_gateway(home: Home) -> list[Finding]:
    """What only a running gateway knows."""
    try:
        async with asyncio.timeout(_ASK_SECONDS), running_gateway(home) as link:
            return list(check_mcp(await link.call("GET", "/api/status"))) if link else []
    except (MadangError, TimeoutError):
        message = "The gateway could not be asked about its tools."
        return [Finding("check.failed", "info", message, "Check it with `madang status`.")]


def _show(result: DoctorReport) -> None:
    if result.backup:
        click.echo(f"Backed up to {result.backup}")
    for finding in result.fixed:
        click.echo(f"{coloured('fixed  ', fg='green')} {finding.message}")
    if result.cluster:
        _show_cluster(result.cluster)
    for finding in result.findings:
        label = coloured(f"{finding.severity:<7}", fg=_COLOURS[finding.severity])
        click.echo(f"{label} {finding.message} {coloured(f'[{finding.id}]', dim=True)}")
        click.echo(f"        Fix: {finding.fix}".replace("\n", "\n        "))
    counts = Counter(finding.severity for finding in result.findings)
    if counts["error"] or counts["warning"]:
        safe = sum(finding.repair is not None for finding in result.findings)
        offer = f" `madang doctor --fix` repairs {safe}." if safe and not result.backup else ""
        click.echo(f"\n{counts['error']} error(s), {counts['warning']} warning(s).{offer}")
    else:
        click.echo("Nothing is wrong.")


def _show_cluster(cluster: Json) -> None:
    click.echo(f"Workers: {len(cluster['workers'])}. Queue: {queue_text(cluster['queue'])}.")
    for worker in cluster["workers"]:
        load = f"{worker['busy']} of {worker['slots']} slots busy"
        click.echo(f"  {worker['host']}, process {worker['pid']}: {load}, for {', '.join(worker['agents'])}")
