"""What every step of an import shares: the two homes, the report, and the memory of earlier imports."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from madang.config.home import Home
from madang.core.codec import Json, short_hash
from madang.core.errors import MadangError, StorageError
from madang.ops.openclaw.accounts import AccountIds
from madang.ops.openclaw.source import OpenClawHome
from madang.system.files import write_atomic

LEDGER = "imported-from-openclaw.json"


@dataclass(slots=True)
class ImportReport:
    """What an import brought, skipped and failed on."""

    source: str
    dry_run: bool
    imported: list[Json] = field(default_factory=list)  # kind, name, detail
    skipped: list[Json] = field(default_factory=list)  # kind, name, reason
    stricter: list[Json] = field(default_factory=list)  # what, and the key and value that undo it
    notes: list[str] = field(default_factory=list)
    failed: bool = False  # something could not be read, as opposed to having no counterpart here

    def add(self, kind: str, name: object, detail: str = "") -> None:
        self.imported.append({"kind": kind, "name": str(name), "detail": detail})

    def skip(self, kind: str, name: object, reason: str) -> None:
        if (item := {"kind": kind, "name": str(name), "reason": reason}) not in self.skipped:
            self.skipped.append(item)

    def to_json(self) -> Json:
        lists = {"imported": self.imported, "skipped": self.skipped, "stricter": self.stricter, "notes": self.notes}
        return {"ok": not self.failed, "source": self.source, "dryRun": self.dry_run, **lists}


def digest(value: object) -> str:
    return short_hash(json.dumps(value, sort_keys=True, default=str), 24)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class ImportContext:
    """The source, target and report of one import."""

    def __init__(self, source: OpenClawHome, home: Home, *, dry_run: bool, overwrite: bool) -> None:
        self.source = source
        self.home = home
        self.dry_run = dry_run
        self.overwrite = overwrite
        self.report = ImportReport(str(source.root), dry_run)
        self.accounts = AccountIds()
        self._brought = source.document(home.path / LEDGER)

    def wanted(self, kind: str, name: object, theirs: str, ours: str | None) -> bool:
        """Whether to write something, given its digest on each side. What was changed only here stays as it is."""
        last = self.last(kind, name)
        if theirs == ours or (theirs == last and not self.overwrite):
            self.brought(kind, name, theirs)
            return False
        if ours in (None, last) or self.overwrite:
            return True
        self.report.skip(kind, name, "Madang has its own, which is kept. --overwrite takes OpenClaw's.")
        return False

    def last(self, kind: str, name: object) -> str | None:
        return self._brought.get(f"{kind}:{name}")

    def brought(self, kind: str, name: object, theirs: str) -> None:
        self._brought[f"{kind}:{name}"] = theirs

    def save(self) -> None:
        if not self.dry_run:
            write_atomic(self.home.path / LEDGER, json.dumps(self._brought, indent=0), mode=0o600)

    @contextmanager
    def reading(self, kind: str, name: object) -> Iterator[None]:
        """One thing that cannot be read is reported, and the rest still comes."""
        try:
            yield
        except StorageError:
            raise
        except (MadangError, OSError) as error:
            self._fail(kind, name, str(error))
        except (ValueError, KeyError, TypeError, AttributeError, sqlite3.Error) as error:
            self._fail(kind, name, f"It is damaged, or in a shape that Madang does not know ({error!r}).")

    def _fail(self, kind: str, name: object, reason: str) -> None:
        self.report.skip(kind, name, reason)
        self.report.failed = True
