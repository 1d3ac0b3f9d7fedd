"""Save the household to one archive, check it, or put it back."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from madang.cli.common import CommandGroup
from madang.cli.output import json_option, print_json, tell, wants_json, when
from madang.config.home import Home
from madang.core.codec import Json
from madang.core.printable import printable
from madang.ops.backup import Restored, create_backup, restore_backup, verify_backup
from madang.store.archives import BackupManifest

_NO_DATABASE = "The archive has no good database, so it cannot bring back conversations, jobs or pairings."
_NEWER_SHOWN = 20
archive_argument = click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))

command = CommandGroup("backup", help=__doc__)


def _facts(manifest: BackupManifest) -> Json:
    return {
        "ok": manifest.has_good_database,
        "createdAt": manifest.created_at,
        "version": manifest.madang,
        "database": manifest.database,
        "files": manifest.files,
        "outside": manifest.outside,
        "notes": manifest.notes,
    }


@command.command()
@click.option("--output", "-o", type=click.Path(path_type=Path), help="A new file, or a folder. Default: backups/.")
@json_option
async def create(output: Path | None) -> None:
    """Save the config, workspaces and database. The gateway may be running."""
    backup = await create_backup(Home.from_env(), output=output)
    ok = backup.manifest.database != "damaged"
    if wants_json():
        print_json(_facts(backup.manifest) | {"ok": ok, "path": str(backup.path), "bytes": backup.size})
    else:
        click.echo(backup.path)
        tell(f"Saved {backup.manifest.files} files, {backup.size:,} bytes. It holds your keys and is not encrypted.")
        for note in backup.manifest.notes:
            tell(note)
        if not backup.manifest.has_good_database:
            tell(f"{_NO_DATABASE} Run `madang doctor`." if not ok else "This state folder has no database to save yet.")
    sys.exit(0 if ok else 1)


@command.command()
@archive_argument
@json_option
async def verify(archive: Path) -> None:
    """Check that an archive is whole and that this release can restore it."""
    manifest = await verify_backup(archive)
    if wants_json():
        print_json(_facts(manifest))
    else:
        state = "is whole" if manifest.has_good_database else "is incomplete"
        click.echo(f"The backup of {when(manifest.created_at)} {state}: {manifest.files} files.")
        for line in (*(f"It also holds {place}." for place in manifest.outside), *manifest.notes):
            click.echo(line)
        if not manifest.has_good_database:
            tell(_NO_DATABASE)
    sys.exit(0 if manifest.has_good_database else 1)


@command.command()
@archive_argument
@click.option("--force", is_flag=True, help="Replace what is there, keeping it under backups/.")
@click.option("--state-only", is_flag=True, help="Write nothing outside the state folder.")
@click.option("--database-only", is_flag=True, help="Leave the config, memory and every other file alone.")
@json_option
async def restore(archive: Path, force: bool, state_only: bool, database_only: bool) -> None:
    """Put a backup back. Stop the gateway first."""
    home = Home.from_env()
    done = await restore_backup(archive, home, force=force, outside=not state_only, database_only=database_only)
    if wants_json():
        changes = {"outside": done.outside, "replaced": done.replaced, "newer": done.newer, "notes": done.notes}
        print_json(_facts(done.manifest) | changes)
    else:
        places = ", ".join(map(str, [home.database if database_only else home.path, *done.outside]))
        click.echo(f"Restored the backup of {when(done.manifest.created_at)} to {places}.")
        for line in _restore_report(done):
            tell(line)
    sys.exit(0 if done.manifest.has_good_database else 1)


def _restore_report(done: Restored) -> Iterator[str]:
    if done.replaced:
        yield f"What it replaced is in {done.replaced}."
    if done.newer:
        yield "That includes these, which are newer than the backup's or not in it:"
        yield from (f"  {printable(str(path))}" for path in done.newer[:_NEWER_SHOWN])
    if len(done.newer) > _NEWER_SHOWN:
        yield f"  and {len(done.newer) - _NEWER_SHOWN} more"
    yield from done.notes
    if not done.manifest.has_good_database:
        yield f"{_NO_DATABASE} No database was replaced. Run `madang doctor`."
