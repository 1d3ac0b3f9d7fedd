"""Move the state to PostgreSQL, start a new database, and free agents that are kept on one worker."""

import click

from madang.cli.common import CommandGroup, checked_config, stored_state
from madang.cli.output import json_option, print_json, print_table, tell, wants_json
from madang.config.home import Home
from madang.config.running.pidfile import holding_state
from madang.core.clock import SystemClock
from madang.core.errors import MadangError, NotFoundError
from madang.runtime.cluster.roster import PINS
from madang.store import open_database
from madang.store.records import Records
from madang.store.state_files import check_present, start_afresh
from madang.store.transfer import copy_to_postgres

_BLANK_BYTES = 4096  # the header alone

command = CommandGroup("storage", help=__doc__)


@command.command()
@click.option("--to", "url", metavar="URL", help="The PostgreSQL database. Default: storage.url.")
@click.option("--replace", is_flag=True, help="Discard what that database holds.")
@json_option
async def migrate(url: str | None, replace: bool) -> None:
    """Copy the SQLite state to PostgreSQL and verify every row. The SQLite file is kept."""
    config = checked_config()
    if not (url := url or config.storage.url):
        raise MadangError(
            config.unavailable("storage.url") or "Name the database: set storage.url, or pass --to postgresql://..."
        )
    if not check_present(config.home):
        raise NotFoundError(f"There is no {config.home.database}, and so nothing to move.")
    with holding_state(config.home):
        async with open_database(config.home.database) as sqlite, open_database(url) as postgres:
            counts = await copy_to_postgres(sqlite, postgres, replace=replace)
            await Records(postgres, SystemClock()).put("storage", "migrated", {"rows": sum(counts.values())})
    if wants_json():
        print_json({"ok": True, "verified": True, "tables": counts})
        return
    print_table(["Table", "Rows"], counts.items())
    step = "Start" if url == config.storage.url else "Set storage.url, then start"
    tell(f"Every row was copied and read back the same. {step} `madang gateway run` and `madang worker`.")


@command.command("start-afresh")
@click.option("--force", is_flag=True, help="Also if there is a database.")
def afresh(force: bool) -> None:
    """Go on with a new SQLite database, when the old one is lost. Workspaces and the config stay."""
    home = Home.from_env()
    with holding_state(home):
        if not force and home.database.exists() and home.database.stat().st_size > _BLANK_BYTES:
            raise MadangError(f"{home.database} holds data. Pass --force to set it aside under backups/ all the same.")
        kept = start_afresh(home)
    tell(f"The database is new, with no conversations, jobs or pairings. Anything left of the old one is in {kept}.")


@command.command()
@click.argument("agent")
async def unpin(agent: str) -> None:
    """Let any worker that has its workspace run AGENT again, after `madang worker --agent`."""
    async with stored_state() as (_, store):
        if not await store.records.get(PINS, agent):
            raise NotFoundError(f"The agent {agent} is not kept on a worker. `madang status` lists those that are.")
        await store.records.put(PINS, agent, None)
    tell(f"Any worker that has its workspace may now run {agent}.")
