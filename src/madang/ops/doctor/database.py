"""Whether the database is whole, and what in it is stuck."""

import sqlite3
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from madang.app.features.cron import check_schedules
from madang.channels.status import account_statuses
from madang.config.home import Home
from madang.config.presence import holding_state, presence
from madang.config.snapshot import Config
from madang.core.clock import SystemClock
from madang.core.codec import Json
from madang.core.errors import MadangError, StorageError
from madang.core.findings import Finding
from madang.household.checks import refusals
from madang.household.schedules import RECORD as SCHEDULE_REFUSALS
from madang.ops.doctor.guards import check_denials, check_hooks
from madang.runtime.cluster.roster import cluster_status
from madang.store import Store, open_database, open_store

_RESTORE = (
    "Stop the gateway and run `madang backup restore ARCHIVE`. With no backup, move the file away: "
    "workspaces stay, and conversations, jobs and pairings start afresh."
)
_MOST_FAULTS = 1000


def check_database(home: Home) -> list[Finding]:
    """Blocks, as it reads every page of the SQLite file."""
    if not home.database.exists():
        return []
    try:
        with closing(_connect(home)) as db:
            faults = [row[0] for row in db.execute(f"PRAGMA integrity_check({_MOST_FAULTS})") if row[0] != "ok"]
    except sqlite3.OperationalError as error:
        message = f"The database {home.database} cannot be opened: {error}."
        return [Finding("database.unusable", "error", message, "Check its owner, its mode and the disk's free space.")]
    except sqlite3.DatabaseError as error:
        faults = [str(error)]
    if not faults:
        return []
    message = f"The database {home.database} is damaged: {' '.join(faults[0].split())}."
    if all(" index " in fault for fault in faults):
        fix = "Only indexes are damaged. Stop the gateway, and `madang doctor --fix` rebuilds them."
        return [Finding("database.damaged", "error", message, fix, partial(_reindex, home))]
    return [Finding("database.damaged", "error", message, _RESTORE)]


def _connect(home: Home) -> sqlite3.Connection:
    return sqlite3.connect(f"{home.database.as_uri()}?mode=rw", uri=True, timeout=30)


def _reindex(home: Home) -> None:
    try:
        with holding_state(home), closing(_connect(home)) as db:
            db.execute("REINDEX")
    except sqlite3.Error as error:
        raise StorageError(f"{error}. {_RESTORE}") from None


async def check_stored(config: Config) -> tuple[list[Finding], Json | None]:
    """The findings, and with PostgreSQL the state of the cluster."""
    try:
        async with _existing_store(config) as store:
            found = await check_schedules(config, store)
            for agent, why in (await store.records.all(SCHEDULE_REFUSALS)).items():
                found += refusals(agent, why)
            found += await check_hooks(config, store.records) + await check_denials(config, store.records)
            queue, cluster = await store.inbox.depth(), None
            host = presence(config.home)
            running = bool(host and host.role == "gateway")
            if config.storage.url:
                cluster = await cluster_status(config, store) | {"queue": queue}
                running = bool(cluster["leader"])
                found += [_of_cluster(problem) for problem in cluster["problems"]]
            elif not host and (waiting := queue["pending"] + queue["running"] + queue["paused"]):
                message = f"{waiting} message(s) wait, and no gateway is running."
                found.append(Finding("queue.waiting", "warning", message, "Run `madang gateway start`."))
            return found + await _undelivered(store) + (await _links(config, store) if running else []), cluster
    except MadangError as error:
        return [Finding("database.unusable", "error", "What is stored cannot be checked.", str(error))], None


@asynccontextmanager
async def _existing_store(config: Config) -> AsyncIterator[Store]:
    """Looking must not create a database, so an empty one stands in where there is none yet."""
    if config.storage.url or config.unavailable("storage.url") or config.home.database.exists():
        async with open_store(config) as store:
            yield store
    else:
        with tempfile.TemporaryDirectory() as folder:
            async with open_database(Path(folder, "empty.db")) as db:
                yield Store(db, SystemClock())


def _of_cluster(problem: str) -> Finding:
    cause, _, fix = problem.partition(". ")
    return Finding("cluster.problem", "error", f"{cause}.", fix)


async def _undelivered(store: Store) -> list[Finding]:
    failed, latest = (await store.outbox.depth())["failed"], await store.outbox.undelivered(1)
    if not (failed and latest):
        return []
    message = f"{failed} message(s) were not delivered. The latest: {latest[0].error}"
    fix = "See `madang outbox list`, put the cause right, then run `madang outbox retry --all`."
    return [Finding("delivery.failed", "warning", message, fix)]


async def _links(config: Config, store: Store) -> list[Finding]:
    return [
        Finding(
            "channel.down",
            "error",
            f"The account {each['channel']}:{each['account']} is not connected ({each['state']}).",
            each["lastError"],
        )
        for each in await account_statuses(config, store, running=True)
        if each["state"] not in ("ready", "disabled", "starting") and each["lastError"]
    ]
