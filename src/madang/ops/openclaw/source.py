"""OpenClaw's state folder, read without changing a byte of it."""

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from madang.config.json5 import read_json5
from madang.config.sources import expand_path
from madang.core.codec import Json
from madang.core.errors import BusyError, MadangError, NotFoundError
from madang.system.files import read_text
from madang.system.spellings import as_spelled
from madang.system.stamps import stamp_of

_CONFIG_NAMES = ("openclaw.json", "clawdbot.json", "moltbot.json")
_FOLDER_NAMES = (".openclaw", ".clawdbot", ".moltbot")
_COPY_TRIES = 5
_LARGEST_INDEX = 256 << 20


@dataclass(frozen=True, slots=True)
class OpenClawHome:
    """OpenClaw's state folder and config."""

    root: Path
    config_file: Path
    environ: Mapping[str, str]

    @classmethod
    def find(cls, given: Path | None, environ: Mapping[str, str]) -> "OpenClawHome":
        """`given` is the state folder, the folder that holds it, or the config file."""

        def path(text: str) -> Path:
            return expand_path(text, Path.cwd(), environ)

        file = None
        if given and path(str(given)).is_file():
            file = path(str(given))
            places = [file.parent]
        elif given:
            places = [*(path(str(given)) / name for name in _FOLDER_NAMES), path(str(given))]
        else:
            file = path(named) if (named := environ.get("OPENCLAW_CONFIG_PATH")) else None
            user = path(environ.get("OPENCLAW_HOME") or "~")
            profile = environ.get("OPENCLAW_PROFILE", "default")
            names = _FOLDER_NAMES if profile in ("", "default") else (f".openclaw-{profile}",)
            places = [path(named)] if (named := environ.get("OPENCLAW_STATE_DIR")) else [user / n for n in names]
        for root in places:
            found = file or next((root / name for name in _CONFIG_NAMES if (root / name).is_file()), None)
            if root.is_dir() and (found or (root / "agents").is_dir() or (root / "workspace").is_dir()):
                return cls(root, found or root / _CONFIG_NAMES[0], environ)
        raise NotFoundError(
            f"There is no OpenClaw state in {places[-1] if given else places[0]}. Name the folder that holds "
            "openclaw.json: `madang import openclaw DIR`."
        )

    def within(self, text: str) -> Path | None:
        """Where a path lies in the state folder, which may have been copied here from another home or machine."""
        if not text.startswith(("/", "~/")):
            return None
        path = expand_path(text, self.root, self.environ)
        for root in (self.root, self.root.resolve()):
            if path.is_relative_to(root):
                return path.relative_to(root)
        for depth, name in enumerate(path.parts):
            if name in (*_FOLDER_NAMES, self.root.name) and name.startswith("."):
                inner = Path(*path.parts[depth + 1 :])
                if (self.root / inner).exists() or not os.path.lexists(path):
                    return inner
        return None

    def path(self, text: str) -> Path:
        inner = self.within(text)
        return as_spelled(expand_path(text, self.root, self.environ) if inner is None else self.root / inner)

    def document(self, path: Path) -> Json:
        """A JSON or JSON5 object; empty if there is no such file."""
        if not (path := as_spelled(path)).is_file():
            return {}
        text = read_text(path, _LARGEST_INDEX)
        try:
            value = json.loads(text)
        except ValueError:
            value = read_json5(text, str(path))
        if not isinstance(value, dict):
            raise MadangError(f"{path} must hold one object, in braces.")
        return value


class Tables:
    """One of OpenClaw's databases. A table that this release of it lacks is empty."""

    def __init__(self, db: sqlite3.Connection | None) -> None:
        self._db = db

    def rows(self, table: str, clause: str = "", *params: object) -> Iterator[dict[str, Any]]:
        if self._db and self._db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone():
            yield from map(dict, self._db.execute(f"SELECT * FROM {table} {clause}", params))


@contextmanager
def tables(path: Path) -> Iterator[Tables]:
    """Even a read-only connection writes beside a WAL database, so one with a log is read from a copy."""
    if not path.is_file():
        yield Tables(None)
        return
    with ExitStack() as stack:
        address = f"{path.as_uri()}?immutable=1"
        if Path(f"{path}-wal").exists():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="madang-")))
            address = _steady_copy(path, folder).as_uri()
        try:
            db = stack.enter_context(closing(sqlite3.connect(address, uri=True, check_same_thread=False)))
            db.row_factory = sqlite3.Row
            yield Tables(db)
        except sqlite3.Error as error:
            raise MadangError(f"{path} cannot be read: {error}. Run `openclaw doctor`, then import again.") from None


def _steady_copy(path: Path, folder: Path) -> Path:
    files = [path, Path(f"{path}-wal")]
    for _ in range(_COPY_TRIES):
        before = [stamp_of(file) for file in files]
        for file in files:
            (folder / file.name).unlink(missing_ok=True)
            if file.exists():
                shutil.copyfile(file, folder / file.name)
        if before == [stamp_of(file) for file in files]:
            return folder / path.name
    raise BusyError(f"{path} keeps changing. Stop OpenClaw, then import again.")
