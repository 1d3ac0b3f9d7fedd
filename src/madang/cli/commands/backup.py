"""Save the household to one archive, check it, or put it back."""

from pathlib import Path

import click

from madang.cli.common import coroutine, json_option, print_json, tell, when
from madang.config.home import Home
from madang.core.codec import Json
from madang.ops.backup import create_backup, restore_backup, verify_backup
from madang.ops.backup.layout import BackupManifest

archive_argument = click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.group("backup", help=__doc__)
def command() -> None:
    pass


def _facts(manifest: BackupManifest) -> Json:
    return {
        "ok": True,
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
@coroutine
async def create(output: Path | None, as_json: bool) -> None:
    """Save the config, workspaces and database. The gateway may be running."""
    backup = await create_backup(Home.from_env(), output=output)
    if as_json:
        print_json(_facts(backup.manifest) | {"path": str(backup.path), "bytes": backup.size})
        return
    click.echo(backup.path)
    tell(f"Saved {backup.manifest.files} files, {backup.size:,} bytes. It holds your keys and is not encrypted.")
    for note in backup.manifest.notes:
        tell(note)


@command.command()
@archive_argument
@json_option
@coroutine
async def verify(archive: Path, as_json: bool) -> None:
    """Check that an archive is whole and that this release can restore it."""
    manifest = await verify_backup(archive)
    if as_json:
        print_json(_facts(manifest))
        return
    click.echo(f"The backup of {when(manifest.created_at)} is whole: {manifest.files} files.")
    for line in (*(f"It also holds {place}." for place in manifest.outside), *manifest.notes):
        click.echo(line)


@command.command()
@archive_argument
@click.option("--force", is_flag=True, help="Replace what is there, keeping it under backups/.")
@click.option("--state-only", is_flag=True, help="Write nothing outside the state folder.")
@json_option
@coroutine
async def restore(archive: Path, force: bool, state_only: bool, as_json: bool) -> None:
    """Put a backup back. Stop the gateway first."""
    home = Home.from_env()
    done = await restore_backup(archive, home, force=force, outside=not state_only)
    if as_json:
        print_json(_facts(done.manifest) | {"outside": done.outside, "replaced": done.replaced, "notes": done.notes})
        return
    places = ", ".join(map(str, [home.path, *done.outside]))
    click.echo(f"Restored the backup of {when(done.manifest.created_at)} to {places}.")
    for line in (*([f"What it replaced is in {done.replaced}."] if done.replaced else []), *done.notes):
        tell(line)
