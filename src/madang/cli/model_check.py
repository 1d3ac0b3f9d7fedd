"""`madang models check`: the cost, the question, and the report."""

import sys
from urllib.parse import urlencode

import click

from madang.cli.client import gateway_link
from madang.cli.common import AsyncCommand, agent_option
from madang.cli.output import json_option, print_json, tell, wants_json
from madang.config.home import Home
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.core.printable import printable

_STEP_SECONDS = 3600  # a long prompt on a CPU is slow, and the provider's own deadlines apply


@click.command("check", cls=AsyncCommand)
@click.argument("models", nargs=-1)
@agent_option
@click.option("--deep", is_flag=True, help="Also try a tool, an image, thinking and a long prompt.")
@click.option(
    "--window-tokens",
    type=click.IntRange(min=1000),
    metavar="N",
    help="The length of the long prompt, within three quarters of the window. Default: 32000.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@json_option
async def check(
    *, models: tuple[str, ...], agent_id: str | None, deep: bool, window_tokens: int | None, yes: bool
) -> None:
    """Try MODELS, or the agent's model and fallbacks, on the real provider. Exits with 1 if a step fails."""

    def path(**query: object) -> str:
        given = {
            name: value for name, value in (query | {"agent": agent_id, "windowTokens": window_tokens}).items() if value
        }
        return f"/api/models/check?{urlencode(given, doseq=True)}"

    async with gateway_link(Home.from_env()) as link:
        report = await link.call("GET", path(name=models, step=None if deep else "streaming"))
        _agree_on_cost([model for model in report["models"] if model["steps"]], ask=deep and not yes)
        _show(f"Madang {report['madang']}, Python {report['python']}, {report['system']}")
        report["ok"] = True
        for model in report["models"]:
            _show(f"\n{_heading(model)}")
            model["results"] = []
            for step in model["steps"]:
                result = await link.call("POST", path(name=model["model"], step=step), seconds=_STEP_SECONDS)
                model["results"].append(result)
                _show(f"  {result['status']:<8} {step:<10} {result['message']} ({result['seconds']} s)")
                for note in result["notes"]:
                    _show(f"{'':22}{note}")
                report["ok"] &= result["status"] != "failed"
                if step == "streaming" and result["status"] == "failed":
                    break  # the other steps would fail for the same reason
    if wants_json():
        print_json(report)
    if not report["ok"]:
        raise click.exceptions.Exit(1)


def _agree_on_cost(models: list[Json], *, ask: bool) -> None:
    for model in models:
        usd = model["usd"]
        cost = "at a price that is not known" if usd is None else f"for ${max(usd, 0.01):.2f}" if usd else "at no cost"
        tell(f"Checking {model['model']} takes up to about {model['tokens']:,} tokens, {cost}.")
    if not ask or all(model["usd"] == 0 for model in models):
        return
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise MadangError("Nothing was sent. To accept that cost, pass --yes.")
    if not click.confirm("Go ahead?", err=True):
        raise MadangError("Nothing was sent.")


def _heading(model: Json) -> str:
    name = model["model"]
    if not model["steps"]:
        return (
            f"{name} was not checked: it runs on the {model['backend']} backend, whose program talks to the provider."
            f" Try it with `madang agent --model {name} --message hi`."
        )
    known = (f"{key} {model[key]}" for key in ("api", "server", "address") if model.get(key))
    return f"{name}: {', '.join((*known, ''))}window {model['contextWindow']:,}, reply limit {model['maxTokens']:,}"


def _show(line: str) -> None:
    if not wants_json():
        click.echo(printable(line))
