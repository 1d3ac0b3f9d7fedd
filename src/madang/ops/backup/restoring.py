"""Puts a backup back. The archive is unpacked and checked first, and whatever it replaces is kept."""

import asyncio
import filecmp
import gzip
import os
import shutil
import sqlite3
import tarfile
import tempfile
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
from madang.store import archives, open_database
from madang.store.archives import DATABASE, DATABASE_FILES, HOME, MANIFEST, BackupManifest
from madang.store.snapshot import check_sqlite
from madang.store.state_files import MARKER, LostDatabaseError, check_present, keeping_folder, write_marker


@dataclass(frozen=True, slots=True)
class Restored:
    """What a restore put back and replaced."""

    manifest: BackupManifest
    outside: list[Path]
    replaced: Path | None  # the folder that now holds what was there before
    newer: list[Path]  # of those files, the ones that the backup lacks or has in an older form
    notes: list[str]


async def verify_backup(archive: Path) -> BackupManifest:
    with tempfile.TemporaryDirectory(prefix="madang-") as scratch:
        return await _unpack(archive, Path(scratch))


async def restore_backup(
    archive: Path,
    home: Home,
    environ: Mapping[str, str] = os.environ,
    *,
    force: bool = False,
    outside: bool = True,
    database_only: bool = False,
) -> Restored:
    """With `force`, what is in the way is moved under `backups/`. It never writes to PostgreSQL."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding_state(home))
        except StateHeldError:
            raise StateHeldError(f"Madang is running on {home.path}. Stop it, then restore.") from None
        (home.path / archives.FOLDER).mkdir(mode=0o700, exist_ok=True)
        staged = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=home.path / archives.FOLDER, prefix=".madang-"))
        )
        manifest = await _unpack(archive, staged)
        if database_only and not manifest.has_good_database:
            raise MadangError(f"{archive} has no good database. Nothing was changed. Try an earlier backup.")
        wanted = manifest.outside if outside and not database_only else ()
        places = [expand_path(place, home.path, environ) for place in wanted]

        def put_back() -> tuple[Path | None, list[Path]]:
            names = _names_to_restore(staged, home, manifest, database_only)
            has_had_database = manifest.database == "damaged" or _has_had_database(home)
            done = _put_in_place(staged, home, names, places, force)
            if has_had_database and not manifest.has_good_database and not (home.path / MARKER).exists():
                write_marker(home)  # or the folder would pass for a new one
            return done

        replaced, newer = await asyncio.to_thread(put_back)
    return Restored(manifest, places, replaced, newer, [*manifest.notes, *_next_steps(home, environ, manifest)])


async def _unpack(archive: Path, folder: Path) -> BackupManifest:
    try:
        manifest = await asyncio.to_thread(_extract, archive, folder.resolve())  # noqa: ASYNC240
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, sqlite3.Error) as error:
        raise MadangError(f"{archive} is damaged, or is not a Madang backup ({error}). Nothing was changed.") from None
    if manifest.has_good_database:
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
    if manifest.format > archives.FORMAT:
        raise MadangError(f"{archive} was made by Madang {manifest.madang}. Upgrade to restore it.")
    if files != manifest.files:
        raise ValueError(f"it holds {files} of its {manifest.files} files")
    if manifest.has_good_database:
        check_sqlite(folder / DATABASE)
    for path, target in links:
        if path.parent == folder:
            raise ValueError(f"its {path.name} is a link")
        path.symlink_to(target)
    return manifest


def _has_had_database(home: Home) -> bool:
    try:
        return check_present(home)
    except LostDatabaseError:
        return True


def _names_to_restore(staged: Path, home: Home, manifest: BackupManifest, database_only: bool) -> set[str]:
    """In the state folder. A damaged database is put back only where there is none."""
    if database_only:
        return {*DATABASE_FILES, MARKER}
    names = {path.name for path in (*home.path.iterdir(), *staged.glob(f"{HOME}/*"))} - {
        *archives.LOCAL,
        *DATABASE_FILES,
    }
    if manifest.has_good_database:
        return {*names, *DATABASE_FILES}
    fills_a_gap = _has_bytes(staged / DATABASE) and not _has_bytes(home.database)
    return ({*names, *DATABASE_FILES} if fills_a_gap else names) - {MARKER}


def _has_bytes(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _put_in_place(
    staged: Path, home: Home, names: set[str], places: list[Path], force: bool
) -> tuple[Path | None, list[Path]]:
    """Those names in the state folder become the backup's. Elsewhere, files that the backup lacks are left alone."""
    state = [*staged.glob(f"{DATABASE}*"), *staged.glob(f"{HOME}/*")]
    moves = [(path, home.path / path.name) for path in state if path.name in names]
    in_the_way = {path: Path(HOME, path.name) for path in sorted(home.path.iterdir()) if path.name in names}
    for number, place in enumerate(places):
        for source, target in _differences(staged / archives.OUTSIDE / str(number), place):
            moves.append((source, target))
            if os.path.lexists(target):
                in_the_way[target] = source.relative_to(staged)
    if not force and (in_the_way or places):
        shown = [str(home.path)] * any(name.parts[0] == HOME for name in in_the_way.values())
        shown += [str(place) for place in places if any(target.is_relative_to(place) for _, target in moves)]
        if shown:
            raise MadangError(
                f"Restoring would change {', '.join(shown)}. Pass --force to go on: whatever is replaced is kept "
                f"in {home.path / archives.FOLDER}. --state-only leaves everything outside the state folder alone."
            )
    if not in_the_way:
        _move_all(moves)
        return None, []
    kept = keeping_folder(home, "replaced")
    _move_all([*((path, kept / name) for path, name in in_the_way.items()), *moves])
    own = {home.path / name for name in (*DATABASE_FILES, MARKER, archives.INDEXES)}
    changed = (pair for path, name in in_the_way.items() if path not in own for pair in _differences(kept / name, path))
    return kept, [now for was, now in changed if not now.exists() or was.lstat().st_mtime >= now.lstat().st_mtime]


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
