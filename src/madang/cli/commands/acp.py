"""Let an editor talk to an agent, over the Agent Client Protocol on stdin and stdout."""

import click

from madang.cli.acp_server import serve
from madang.cli.client import gateway_link, ready_config
from madang.cli.common import AsyncCommand, agent_option
from madang.ops.logs import start_logging
from madang.runtime.routing import route_direct


@click.command("acp", cls=AsyncCommand, help=__doc__)
@agent_option
@click.option("--session", metavar="NAME", help="Join this session, such as main. Default: a new one for each thread.")
async def command(agent_id: str | None, session: str | None) -> None:
    config = await ready_config()
    key = route_direct(config, agent_id, session, matched_by="explicit").session
    start_logging(config.home, console=False)
    async with gateway_link(config.home) as link:
        await serve(config, link, key.agent, key if session else None)
