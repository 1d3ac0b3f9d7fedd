"""Puts a backup back. The archive is unpacked and checked first, and whatever it replaces is kept."""

import asyncio
import filecmp
import gzip
import os
import shutil
import sqlite3
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from madang.config.home import Home
from madang.config.loading.loader import ConfigError, load_config
from madang.config.running.pidfile import StateHeldError, holding_state
from madang.config.sources import expand_path
from madang.core.codec import decode
from madang.core.errors import MadangError
from madang.ops.backup.layout import DATABASE, FOLDER, FORMAT, HOME, LOCAL, MANIFEST, OUTSIDE, BackupManifest
from madang.store import open_database
from madang.store.snapshot import check_sqlite


@dataclass(frozen=True, slots=True)
class Restored:
    """What a restore put back and replaced."""

    manifest: BackupManifest
    outside: list[Path]
    replaced: Path | None  # the folder that now holds what was there before
    notes: list[str]


async def verify_backup(archive: Path) -> BackupManifest:
    with tempfile.TemporaryDirectory(prefix="madang-") as scratch:
        return await _unpack(archive, Path(scratch))


async def restore_backup(
    archive: Path, home: Home, environ: Mapping[str, str] = os.environ, *, force: bool = False, outside: bool = True
) -> Restored:
    """With `force`, what is in the way is moved under `backups/`. It never writes to PostgreSQL."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding_state(home))
        except StateHeldError:
            raise StateHeldError(f"Madang is running on {home.path}. Stop it, then restore.") from None
        (home.path / FOLDER).mkdir(mode=0o700, exist_ok=True)
        staged = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=home.path / FOLDER, prefix=".madang-")))
        manifest = await _unpack(archive, staged)
        places = [expand_path(place, home.path, environ) for place in manifest.outside] if outside else []
        replaced = await asyncio.to_thread(_put_in_place, staged, home, places, force)
    return Restored(manifest, places, replaced, [*manifest.notes, *_next_steps(home, environ, manifest)])


async def _unpack(archive: Path, folder: Path) -> BackupManifest:
    try:
        manifest = await asyncio.to_thread(_extract, archive, folder.resolve())  # noqa: ASYNC240
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, sqlite3.Error) as error:
        raise MadangError(f"{archive} is damaged, or is not a Madang backup ({error}). Nothing was changed.") from None
    if manifest.database in ("sqlite", "postgresql"):
        async with open_database(folder / DATABASE):
            pass  # refuses the database of a newer release
    return manifest


def _extract(archive: Path, folder: Path) -> BackupManifest:
    files = 0
    links = []
    with gzip.open(archive) as stream:
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError(f"it holds the path {member.name}")
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links.append((path, member.linkname))  # made last, so that no file is written through one
                elif member.isdir():
                    path.mkdir(exist_ok=True)
                    path.chmod(member.mode & 0o777 | 0o700)
                elif member.isreg() and (content := tar.extractfile(member)):
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(0o600 if member.name == DATABASE else member.mode & 0o777 | 0o400)
                    os.utime(path, (member.mtime, member.mtime))
                    files += member.name != MANIFEST
        while stream.read(1 << 20):  # the checksum is at the very end
            pass
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"it has no {MANIFEST}")
    manifest = decode(BackupManifest, (folder / MANIFEST).read_text(encoding="utf-8"))
    if manifest.format > FORMAT:
        raise MadangError(f"{archive} was made by Madang {manifest.madang}. Upgrade to restore it.")
    if files != manifest.files:
        raise ValueError(f"it holds {files} of its {manifest.files} files")
    if manifest.database in ("sqlite", "postgresql"):
        check_sqlite(folder / DATABASE)
    for path, target in links:
        if path.parent == folder:
            raise ValueError(f"its {path.name} is a link")
        path.symlink_to(target)
    return manifest


def _put_in_place(staged: Path, home: Home, places: list[Path], force: bool) -> Path | None:
    """The state folder becomes the backup's. Elsewhere, files that the backup lacks are left alone."""
    state = [*staged.glob(f"{DATABASE}*"), *staged.glob(f"{HOME}/*")]
    moves = [(path, home.path / path.name) for path in state if path.name not in LOCAL]
    in_the_way = {path: Path(HOME, path.name) for path in sorted(home.path.iterdir()) if path.name not in LOCAL}
    for number, place in enumerate(places):
        for source, target in _differences(staged / OUTSIDE / str(number), place):
            moves.append((source, target))
            if os.path.lexists(target):
                in_the_way[target] = source.relative_to(staged)
    if not force and (in_the_way or places):
        shown = [str(home.path)] * any(name.parts[0] == HOME for name in in_the_way.values())
        shown += [str(place) for place in places if any(target.is_relative_to(place) for _, target in moves)]
        if shown:
            raise MadangError(
                f"Restoring would change {', '.join(shown)}. Pass --force to go on: whatever is replaced is kept "
                f"in {home.path / FOLDER}. --state-only leaves everything outside the state folder alone."
            )
    kept = None
    if in_the_way:
        kept = Path(tempfile.mkdtemp(dir=home.path / FOLDER, prefix=time.strftime("replaced-%Y%m%dT%H%M%S-")))
        moves = [*((path, kept / name) for path, name in in_the_way.items()), *moves]
    _move_all(moves)
    return kept


def _differences(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_symlink():
        if not (target.is_symlink() and target.readlink() == source.readlink()):
            yield source, target
    elif source.is_dir() and target.is_dir():
        for child in sorted(source.iterdir()):
            yield from _differences(child, target / child.name)
    elif source.exists() and not (source.is_file() and target.is_file() and filecmp.cmp(source, target, False)):
        yield source, target


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All of them, or none."""
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)
            undo.callback(shutil.move, target, source)
        undo.pop_all()


def _next_steps(home: Home, environ: Mapping[str, str], manifest: BackupManifest) -> Iterator[str]:
    try:
        config = load_config(home, environ)
    except ConfigError as error:
        yield f"The restored config does not load: {error.errors[0]}"
        return
    if manifest.database == "postgresql" or config.storage.url:
        yield (
            f"PostgreSQL was not touched: the saved state is in {home.database}. To put it there, stop every gateway "
            "and worker and run `madang storage migrate --replace`. To go on with SQLite, unset storage.url."
        )
