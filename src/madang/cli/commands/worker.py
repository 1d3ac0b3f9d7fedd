"""Run turns for the gateways that share a PostgreSQL database."""

import logging

import click

from madang.app.deployment import Options
from madang.app.gateway import open_gateway
from madang.cli.common import AsyncCommand, checked_config
from madang.cli.serving import settle_in
from madang.core.errors import MadangError
from madang.ops.logs import start_logging

log = logging.getLogger(__name__)


@click.command("worker", cls=AsyncCommand, help=__doc__)
@click.option("--agent", "agents", metavar="ID", multiple=True, help="Run only these agents, and keep them here.")
@click.option("--slots", type=click.IntRange(1), help="Sessions at once. Default: agents.defaults.maxConcurrent.")
@click.option("--verbose", is_flag=True, help="Log more.")
async def command(agents: tuple[str, ...], slots: int | None, verbose: bool) -> None:
    config = checked_config()
    if not config.storage.url:
        raise MadangError(
            config.unavailable("storage.url")
            or 'A worker needs storage.url: "postgresql://...". On SQLite, `madang gateway run` runs the turns itself.'
        )
    options = Options(agents=tuple(config.agent(agent).id for agent in agents), slots=slots)
    for agent in options.agents:
        if not (folder := config.agent(agent).workspace).is_dir():
            raise MadangError(f"The workspace of {agent}, {folder}, is not on this machine. Run this where it is.")
    start_logging(config.home, console=True, verbose=verbose, clustered=True)
    async with open_gateway(config, "worker", options=options) as app:
        settle_in(app)
        log.info("The worker is ready.")
        await app.leave.wait()
        log.info("Stopping. Running turns get a moment to finish; any others resume on another worker.")
