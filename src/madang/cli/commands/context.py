"""Show what fills a session's context window."""

import base64
import re
from pathlib import Path
from urllib.parse import urlencode

import click

from madang.cli.client import gateway_link
from madang.cli.common import AsyncCommand, agent_option, current_config, session_option
from madang.cli.output import json_option, print_result
from madang.ops.logs import start_logging
from madang.system.files import write_atomic


@click.command("context", cls=AsyncCommand, help=__doc__)
@click.argument("view", type=click.Choice(["list", "detail", "map"]), default="list")
@agent_option
@session_option
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), default="context.png", help="For map.")
@json_option
async def command(view: str, agent_id: str | None, session: str | None, output: Path) -> None:
    home = current_config().home
    start_logging(home, console=False)
    query = {name: value for name, value in {"agent": agent_id, "session": session, "view": view}.items() if value}
    async with gateway_link(home) as link:
        report = await link.call("GET", f"/api/context?{urlencode(query)}")
    text = re.sub(r"\*\*|`", "", report.pop("text"))
    if view == "map":
        write_atomic(output, base64.b64decode(report.pop("png")))
        report["picture"] = str(output)
        text = f"{text.splitlines()[0]}\nThe map is in {output}"
    print_result(report, text)
