"""Move in from OpenClaw."""

import shlex
from pathlib import Path

import click

from madang.cli.common import CommandGroup
from madang.cli.output import json_option, print_json, tell, wants_json
from madang.cli.terminal import coloured
from madang.config.home import Home
from madang.core.codec import Json, dumps
from madang.ops.openclaw import ImportReport, import_openclaw

_LISTED_SESSIONS = 10

command = CommandGroup("import", help=__doc__)


@command.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would happen, and change nothing.")
@click.option("--overwrite", is_flag=True, help="Where the two differ, take OpenClaw's. Makes a backup first.")
@click.option("--without", multiple=True, metavar="KEY", help="Leave this config key out. May be repeated.")
@json_option
async def openclaw(folder: Path | None, dry_run: bool, overwrite: bool, without: tuple[str, ...]) -> None:
    """Bring config, workspaces, skills, keys, jobs, paired senders and conversations from DIR, or ~/.openclaw.

    OpenClaw's files are only read. Run it again to bring what has changed since.
    """
    report = await import_openclaw(folder, Home.from_env(), dry_run=dry_run, overwrite=overwrite, without=without)
    if wants_json():
        print_json(report.to_json())
    else:
        _show(report)
    if report.failed:
        tell("Some things could not be read; they are listed as not brought. Put that right, then import again.")
        raise SystemExit(1)


def _undoing(item: Json) -> str:
    value = item["value"] if isinstance(item["value"], str) else dumps(item["value"])
    return shlex.join(["madang", "config", "set", item["key"], value])


def _show(report: ImportReport) -> None:
    sessions = [item for item in report.imported if item["kind"] == "session"]
    hidden = {id(item) for item in sessions[_LISTED_SESSIONS:]}
    brought = [
        f"{item['kind']} {item['name']}" + f": {item['detail']}" * bool(item["detail"])
        for item in report.imported
        if id(item) not in hidden
    ]
    if hidden:
        brought.append(f"and {len(hidden):,} more sessions, which --json lists")
    sections = {
        f"{'Would bring' if report.dry_run else 'Brought'} from {report.source}": brought or ["nothing new"],
        "Not brought": [f"{item['kind']} {item['name']}: {item['reason']}" for item in report.skipped],
        "Stricter here, each with the command that undoes it": [
            f"{item['what']}\n      {_undoing(item)}" for item in report.stricter
        ],
        "Notes": report.notes,
    }
    for title, lines in sections.items():
        if lines:
            click.echo(coloured(title, bold=True) + "".join(f"\n  - {line}" for line in lines) + "\n")
    if report.dry_run:
        tell("Nothing was changed. Run it without --dry-run to import.")
    else:
        tell("Stop OpenClaw, or both will answer the same bots and run the same jobs. Then: madang gateway run")
