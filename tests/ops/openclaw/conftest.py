"""`openclaw_state.json` holds what OpenClaw 2026.9.6 wrote in `benchmarks/moving_in`, reduced to the data."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from madang.ops.openclaw import import_openclaw
from madang.testing.household import merged

_STATE = Path(__file__).with_name("openclaw_state.json").read_text(encoding="utf-8")
RECORDED = json.loads(_STATE.replace('"at": "2036-', '"at": "2136-'))  # the one-shot job must stay in the future


def _cell(column, value):
    if value is not None and column.endswith("_json"):
        return json.dumps(value)
    return bytes.fromhex(value) if value and column.endswith("_zstd") else value


class OpenClaw:
    """A state folder beside the household's."""

    def __init__(self, house):
        self.house, self.root = house, house.folder / ".openclaw"

    def write(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    def configure(self, changes=None):
        """The household's own settings, with its fake model, and these."""
        self.write("openclaw.json", merged(self.house.config, changes or {}))

    def insert(self, database, table, *rows):
        (self.root / database).parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.root / database)) as db, db:
            db.execute("PRAGMA journal_mode = WAL")
            for row in rows:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({','.join(row)})")
                values = [_cell(*item) for item in row.items()]
                db.execute(f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", values)

    def as_recorded(self, telegram):
        changes = {
            "gateway": self.house.config["gateway"],
            "models": {"providers": {"fake": {"baseUrl": self.house.model.provider()["baseUrl"]}}},
            "channels": {"telegram": telegram.account("default")},
        }
        self.write("openclaw.json", merged(RECORDED["config"], changes))
        for name, text in RECORDED["files"].items():
            self.write(name, text)
        for database, tables in RECORDED["databases"].items():
            for table, rows in tables.items():
                self.insert(database, table, *rows)
        telegram.room("family")  # in the recording's order, so that the ids are the same
        assert (telegram.person("owner"), telegram.person("guest")) == ("100003", "100004")

    async def move(self, **options):
        return await import_openclaw(None, self.house.home, self.house.env, **options)

    def fingerprint(self, folder=None):
        paths = sorted((folder or self.root).rglob("*"))
        return {path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


@pytest.fixture
def openclaw(house):
    house.home.config_file.unlink()
    return OpenClaw(house)
