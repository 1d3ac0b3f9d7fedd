"""Writes a backup. It takes no lock, so the gateway goes on answering."""

import asyncio
import io
import os
import shutil
import sqlite3
import stat
import tarfile
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from madang import __version__
from madang.config.home import Home
from madang.config.report import ConfigError
from madang.config.running.last_good import config_on_disk
from madang.config.snapshot import Config
from madang.config.sources import ConfigSources
from madang.core.codec import encode
from madang.core.errors import MadangError, NotFoundError
from madang.store import archives, open_database, open_store
from madang.store.archives import DATABASE, DATABASE_FILES, FORMAT, HOME, MANIFEST, BackupManifest
from madang.store.integrity import first_fault
from madang.store.snapshot import snapshot_postgres, snapshot_sqlite
from madang.store.state_files import MARKER, LostDatabaseError, check_not_emptied, check_present

_REINSTALLED = frozenset({"node_modules", ".venv", "__pycache__"})
# In a workspace. These are often links into a notes folder, and saving the link alone would save nothing.
_KNOWLEDGE = ("*.md", "memory", "memory/*", "skills", "skills/*", "flows", "hooks")
_IN_MEMORY_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Backup:
    """An archive that was written."""

    path: Path
    size: int
    manifest: BackupManifest


async def create_backup(home: Home, environ: Mapping[str, str] = os.environ, output: Path | None = None) -> Backup:
    """Works with a config that does not load and with a damaged database, and says so in the manifest's notes.

    `output` is a new file or an existing folder; by default, `backups/` in the state folder.
    """
    notes: list[str] = []
    sources = ConfigSources()
    config = None
    try:
        config = config_on_disk(home, environ, sources)
    except ConfigError as error:
        notes.append(
            "The config does not load, so workspaces outside the state folder and PostgreSQL, if you use them, "
            f"are left out. {error.errors[0]}"
        )
    path = await asyncio.to_thread(_target, home, output)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".madang-") as name:
        scratch = Path(name)
        database = await _copy_database(home, config, scratch / DATABASE, notes)

        def write() -> Backup:
            outside = _outside(home, config, sources)
            with (scratch / "archive").open("wb") as file:
                with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar:
                    packer = _Packer(tar, scratch, home, outside, notes)
                    packer.add_state(database)
                    for number, place in enumerate(outside):
                        packer.add(place, f"{archives.OUTSIDE}/{number}")
                    places = tuple(_portable(place, environ) for place in outside)
                    manifest = BackupManifest(FORMAT, __version__, time.time(), database, packer.files, places, notes)
                    packer.add_manifest(manifest)
                file.flush()
                os.fchmod(file.fileno(), 0o600)
                os.fsync(file.fileno())
            (scratch / "archive").replace(path)
            return Backup(path, path.stat().st_size, manifest)

        return await asyncio.to_thread(write)


def _target(home: Home, output: Path | None) -> Path:
    if not home.path.is_dir():
        raise NotFoundError(f"There is no {home.path}, and so nothing to back up. MADANG_HOME names another folder.")
    if output is None:
        output = home.path / archives.FOLDER
        output.mkdir(mode=0o700, exist_ok=True)
    output = output.expanduser().resolve()
    if output.is_dir():
        moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        return output / f"madang-{moment}Z.tar.gz"
    if output.exists():
        raise MadangError(f"{output} exists already. Name a new file, or a folder.")
    output.parent.mkdir(parents=True, exist_ok=True)
    return output


async def _copy_database(home: Home, config: Config | None, target: Path, notes: list[str]) -> str:
    if config and (config.storage.url or config.unavailable("storage.url")):
        async with open_database(target):
            pass  # it now has the tables
        async with open_store(config) as store:
            await snapshot_postgres(store.db, target)
        return "postgresql"
    return await asyncio.to_thread(_copy_sqlite, home, target, notes)


def _copy_sqlite(home: Home, target: Path, notes: list[str]) -> str:
    try:
        if not check_present(home):
            return "none"
        snapshot_sqlite(home.database, target)
        with closing(sqlite3.connect(target)) as copy:
            fault = first_fault(copy)
            check_not_emptied(home, copy)
    except LostDatabaseError as error:
        notes.append(f"{error.cause} What is left of its files is saved as it is.")
        return "damaged"
    except sqlite3.OperationalError as error:
        raise MadangError(f"The database cannot be copied: {error}. Check free space and permissions.") from None
    except sqlite3.DatabaseError as error:
        fault = str(error)
    if fault:
        notes.append(f"The database is damaged ({fault}). Its files are saved as they are.")
    return "damaged" if fault else "sqlite"


def _outside(home: Home, config: Config | None, sources: ConfigSources) -> list[Path]:
    """The config's files and the agents' folders that are not in the state folder, each once. Links are followed."""
    places = [
        *sources.stamps,
        *(it for it in home.path.iterdir() if it.name not in (*archives.LOCAL, archives.INDEXES, DATABASE)),
    ]
    if config:
        for agent in config.agent_ids:
            private = config.settings(agent).agent_dir
            workspace = config.agent(agent).workspace
            places += [workspace, *([config.path(private)] if private else [])]
            places += [path for pattern in _KNOWLEDGE for path in workspace.glob(pattern)]
    found: list[Path] = []
    for place in sorted({place.resolve() for place in places if place.exists()}):
        if not any(place.is_relative_to(other) for other in (home.path.resolve(), *found)):
            found.append(place)
    return found


def _portable(place: Path, environ: Mapping[str, str]) -> str:
    user = Path(environ.get("HOME") or Path.home()).resolve()
    return str("~" / place.relative_to(user)) if place.is_relative_to(user) else str(place)


class _Packer:
    def __init__(self, tar: tarfile.TarFile, scratch: Path, home: Home, outside: list[Path], notes: list[str]) -> None:
        self._tar = tar
        self._scratch = scratch
        self._notes = notes
        self._home = home.path.resolve()
        self._saved = (self._home, *outside)
        self.files = 0

    def add_state(self, database: str) -> None:
        if database == "damaged":
            for name in DATABASE_FILES:
                if (self._home / name).exists():
                    self._add_bytes(self._home / name, name, (self._home / name).stat())
        elif database != "none":
            self._add_bytes(self._scratch / DATABASE, DATABASE, (self._scratch / DATABASE).stat())
        for child in sorted(self._home.iterdir()):
            if child.name not in (*archives.LOCAL, archives.INDEXES, MARKER, *DATABASE_FILES):
                self.add(child, f"{HOME}/{child.name}")

    def add(self, path: Path, name: str) -> None:
        if path in (self._scratch, self._home) or path.name in _REINSTALLED:
            return
        try:
            info = path.lstat()
            if stat.S_ISLNK(info.st_mode):
                self._tar.addfile(_member(name, info, tarfile.SYMTYPE, str(path.readlink())))
                if path.exists() and not any(map(path.resolve().is_relative_to, self._saved)):
                    self._notes.append(f"{path} is saved as a link, without {path.resolve()}, which it points to.")
            elif stat.S_ISDIR(info.st_mode):
                self._tar.addfile(_member(name, info, tarfile.DIRTYPE))
                for child in sorted(path.iterdir()):
                    self.add(child, f"{name}/{child.name}")
            elif stat.S_ISREG(info.st_mode):
                self._add_file(path, name, info)
        except FileNotFoundError:
            pass  # removed since its folder was listed
        except PermissionError:
            self._notes.append(f"{path} cannot be read, and is left out.")

    def _add_file(self, path: Path, name: str, info: os.stat_result) -> None:
        """Another program's open SQLite database is copied as Madang's is, in place of its journal files."""
        owner = next((str(path).removesuffix(s) for s in archives.JOURNALS if path.name.endswith(s)), None)
        if owner and _is_sqlite(Path(owner)):
            return
        if any(Path(f"{path}{suffix}").exists() for suffix in archives.JOURNALS) and _is_sqlite(path):
            copy = self._scratch / "other.db"
            copy.unlink(missing_ok=True)
            try:
                snapshot_sqlite(path, copy)
                path = copy
            except sqlite3.Error as error:
                self._notes.append(f"{path} is saved without its journal, and may be incomplete: {error}.")
        self._add_bytes(path, name, info)

    def _add_bytes(self, path: Path, name: str, info: os.stat_result) -> None:
        # A member's size is written before its bytes, and the file may be growing or shrinking.
        with path.open("rb") as file, tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._scratch)) as held:
            shutil.copyfileobj(file, held)
            member = _member(name, info, tarfile.REGTYPE)
            member.size = held.tell()
            held.seek(0)
            self._tar.addfile(member, held)
        self.files += 1

    def add_manifest(self, manifest: BackupManifest) -> None:
        content = encode(manifest).encode()
        member = tarfile.TarInfo(MANIFEST)
        member.size = len(content)
        member.mtime = int(manifest.created_at)
        self._tar.addfile(member, io.BytesIO(content))


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _member(name: str, info: os.stat_result, kind: bytes, link: str = "") -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type = kind
    member.linkname = link
    member.mode = info.st_mode & 0o777
    member.mtime = int(info.st_mtime)
    return member
