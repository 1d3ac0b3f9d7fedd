"""The steps of an import. Files come before the config, or a running gateway would fill new workspaces first."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from madang.app.components import Components
from madang.app.deployment import SingleProcess
from madang.app.gateway import open_services
from madang.channels.policy.pairing import Pairings
from madang.channels.policy.settings import configured
from madang.config.home import Home
from madang.config.live import LiveConfig
from madang.config.loading.loader import layered
from madang.config.snapshot import Config
from madang.core.clock import SystemClock
from madang.core.errors import MadangError
from madang.ops.backup import create_backup
from madang.ops.openclaw.commands import bring_approvals
from madang.ops.openclaw.context import ImportContext, ImportReport
from madang.ops.openclaw.credentials import bring_credentials, variables_in
from madang.ops.openclaw.differences import list_left_behind, stricter_defaults
from madang.ops.openclaw.folders import bring_folders, read_checklists
from madang.ops.openclaw.jobs import bring_jobs
from madang.ops.openclaw.people import bring_people
from madang.ops.openclaw.sessions import SessionImporter
from madang.ops.openclaw.settings import ImportedSettings
from madang.ops.openclaw.source import OpenClawHome, Tables, tables
from madang.ops.openclaw.translation import Translation
from madang.store import Store, open_database, open_store
from madang.store.snapshot import snapshot_postgres, snapshot_sqlite


async def import_openclaw(
    folder: Path | None,
    home: Home,
    environ: Mapping[str, str] = os.environ,
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    without: Sequence[str] = (),
) -> ImportReport:
    """`overwrite` takes OpenClaw's where they differ, after a backup. `without` names config keys to leave out."""
    source = OpenClawHome.find(folder, environ)
    if any(path.resolve().is_relative_to(source.root.resolve()) for path in (home.path, home.config_file)):
        raise MadangError(f"Madang's state would be inside {source.root}. Move MADANG_HOME or MADANG_CONFIG.")
    move = ImportContext(source, home, dry_run=dry_run, overwrite=overwrite)
    if overwrite and not dry_run and home.path.is_dir():
        move.report.notes.append(f"Madang's state from before is in {(await create_backup(home, environ)).path}.")
    with tables(source.root / "state/openclaw.sqlite") as state:
        config = await asyncio.to_thread(_bring_files, move, state, without)
        try:
            async with _store(config, dry_run) as store, _idle_gateway(config, store, environ) as app:
                await bring_people(move, config, state, Pairings(store.records, app.services.clock))
                await SessionImporter(move, config, store, app.services.models, app.destinations).bring()
                with move.reading("jobs", source.root):
                    await bring_jobs(move, state, app.jobs, config.default_agent_id)
        finally:
            move.save()
    move.report.stricter += stricter_defaults(config)
    move.report.notes += _accounts_that_cannot_start(config)
    return move.report


def _accounts_that_cannot_start(config: Config) -> Iterator[str]:
    for name, account in configured(config).items():
        try:
            if account.settings.enabled:
                account.check()
        except MadangError as error:
            yield f"The account {name} will not start. {error}"


def _bring_files(move: ImportContext, state: Tables, without: Sequence[str]) -> Config:
    environ = move.source.environ
    variables = variables_in(move.source.root)
    translation = Translation(move, layered(environ, variables), without)
    with move.reading("approvals", move.source.root):
        bring_approvals(move, state, translation)
    if move.report.failed:  # the policy may have been a strict one
        raise MadangError(f"OpenClaw's exec approvals cannot be read. {move.report.skipped[-1]['reason']}")
    settings = ImportedSettings(move, translation, layered(environ, layered(variables_in(move.home.path), variables)))
    if not move.dry_run:
        move.home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    bring_folders(move, settings.config, translation, read_checklists(state, settings.config))
    bring_credentials(move, settings.config, state, variables)
    if variables or "env" in translation.data:
        move.report.notes.append(
            "An agent's commands do not inherit the gateway's variables, as they did in OpenClaw. "
            f"Put those that they need in {move.home.path / 'agents/<id>/agent/.env'}."
        )
    settings.save()
    move.save()
    list_left_behind(move, state, translation)
    return settings.config


@asynccontextmanager
async def _store(config: Config, dry_run: bool) -> AsyncIterator[Store]:
    """A dry run does the real work on a copy of the database, so it reports what an import would."""
    if not dry_run:
        async with open_store(config) as store:
            yield store
        return
    with tempfile.TemporaryDirectory(prefix="madang-") as scratch:
        copy = Path(scratch, "copy.db")
        if not config.storage.url and config.home.database.exists():
            await asyncio.to_thread(snapshot_sqlite, config.home.database, copy)
        async with open_database(copy) as db:
            if config.storage.url:
                async with open_store(config) as live:
                    await snapshot_postgres(live.db, copy)
            yield Store(db, SystemClock())


@asynccontextmanager
async def _idle_gateway(config: Config, store: Store, environ: Mapping[str, str]) -> AsyncIterator[Components]:
    """Enough of a gateway to check jobs and destinations. It takes no lock, connects to nothing and runs no turn."""
    live = LiveConfig(config, environ)
    clock = SystemClock()
    async with open_services(live, store, clock, SingleProcess("embedded", live, clock)) as services:
        yield Components(services, "embedded", url="")
