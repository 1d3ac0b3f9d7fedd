"""What is wrong with a config, and on which line of which file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from madang.config.keys import KeyPath, show_key
from madang.core.errors import MadangError


class ConfigError(MadangError):
    """The config cannot be used. `errors` has one line for each fault."""

    def __init__(self, *errors: str, warnings: tuple[str, ...] = ()) -> None:
        super().__init__("\n".join(errors))
        self.errors = list(errors)
        self.warnings = list(warnings)


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """The file and line on which a key was written."""

    file: Path
    line: int
    path: KeyPath  # within that file


@dataclass(slots=True)
class ConfigReport:
    """The errors and warnings of one load."""

    places: dict[KeyPath, SourceLocation] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    includes: dict[KeyPath, Path] = field(default_factory=dict)  # the last file included at each key
    moved: list[tuple[KeyPath, KeyPath]] = field(default_factory=list)  # (as read, as written), for older shapes
    slow_checks: list[Callable[[], None]] = field(default_factory=list)  # they only warn, so they wait for a reader

    def written(self, path: KeyPath) -> KeyPath:
        """The path as the file spells it."""
        for new, old in reversed(self.moved):
            if path[: len(new)] == new:
                path = (*old, *path[len(new) :])
        return path

    def describe(self, path: KeyPath, problem: str) -> str:
        path = self.written(path)
        place = next((self.places[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.places), None)
        where = f"{place.file}, line {place.line}: " if place else ""
        return f"{where}{show_key(path) or 'The config'} {problem}"

    def error(self, path: KeyPath, problem: str) -> None:
        self.errors.append(self.describe(path, problem))

    def warn(self, path: KeyPath, problem: str) -> None:
        self.warnings.append(self.describe(path, problem))

    def all_warnings(self) -> list[str]:
        while self.slow_checks:
            self.slow_checks.pop()()
        return self.warnings

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(*dict.fromkeys(self.errors), warnings=tuple(self.all_warnings()))
