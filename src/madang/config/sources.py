"""The files that make up a config: the main one, its `$include`s, `.env` and secret files."""

import io
import os
import re
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from madang.config.json5 import MAX_DEPTH, Span, read_json5, read_spans
from madang.config.keys import KeyPath, deep_merge, show_key
from madang.config.report import ConfigError, ConfigReport, SourceLocation
from madang.system.files import UnreadableError, read_text
from madang.system.spellings import find_file, folded_path
from madang.system.stamps import Stamp, settled_stamp, unchanged

INCLUDE = "$include"
MAX_FILE_BYTES = 2 << 20
MAX_INCLUDE_DEPTH = 10
MAX_INCLUDES = 1000


def expand_path(text: str, folder: Path, environ: Mapping[str, str]) -> Path:
    text = text.strip()
    if (text == "~" or text.startswith("~/")) and environ.get("HOME"):
        text = environ["HOME"] + text[1:]
    return Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111 (Path's raises for ~nobody)


@dataclass(slots=True)
class ConfigSources:
    """Reads files and remembers how each looked. `drafts` stand in for files, to try an edit before it is saved."""

    drafts: Mapping[Path, str] = field(default_factory=dict, repr=False)
    on_disk: bool = True  # False if the drafts are the only files that there are
    stamps: dict[Path, Stamp] = field(default_factory=dict)
    texts: dict[Path, str] = field(default_factory=dict, repr=False)

    def has(self, path: Path) -> bool:
        return path in self.drafts or (self.on_disk and os.path.lexists(path))

    def find(self, path: Path) -> Path | None:
        """The file of that name in any spelling, the exact one first."""
        if self.on_disk:
            return find_file(path.parent, path.name)
        alike = (file for file in self.drafts if folded_path(file) == folded_path(path))
        return path if path in self.drafts else next(alike, None)

    def watch(self, path: Path) -> None:
        self.stamps.setdefault(path, settled_stamp(path))

    def changed(self) -> bool:
        return not unchanged(self.stamps)

    def read(self, path: Path) -> str:
        self.watch(path)
        try:
            self.texts[path] = self.drafts[path] if path in self.drafts else read_text(path, MAX_FILE_BYTES)
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
        except (UnreadableError, ValueError) as error:
            raise ConfigError(str(error)) from None
        return self.texts[path]


def read_dotenv(folder: Path, sources: ConfigSources, report: ConfigReport) -> dict[str, str]:
    sources.watch(folder / ".env")
    if not (file := sources.find(folder / ".env")):
        return {}
    values = {}
    for entry in parse_stream(io.StringIO(sources.read(file))):
        if entry.key and entry.value is not None and re.fullmatch(r"[A-Za-z_][\w.-]*", entry.key):
            values[entry.key] = entry.value
        elif entry.error or entry.key:
            text = entry.original.string
            line = entry.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
            report.warnings.append(f"{file}, line {line}: this is not NAME=value, so it is skipped.")
    return values


@dataclass(slots=True)
class ConfigDocument:
    """The main file with its includes merged in. Every key's file and line go to the report."""

    file: Path
    environ: Mapping[str, str] = field(repr=False)
    sources: ConfigSources
    report: ConfigReport
    _includes: int = 0

    def read(self) -> dict[str, Any]:
        self.sources.watch(self.file)
        if not self.sources.has(self.file):
            return {}
        data = self._read((self.file,), ())
        if not isinstance(data, dict):
            raise ConfigError(f"{self.file}, line 1: the config must be one object, in braces.")
        return data

    def _read(self, chain: tuple[Path, ...], at: KeyPath) -> Any:
        file = chain[-1]
        text = self.sources.read(file)
        data = read_json5(text, str(file))
        line_ends = [found.start() for found in re.finditer("\n", text)]

        def visit(value: Any, span: Span, local: KeyPath) -> Any:
            if not span.children:
                return value
            if len(at) + len(local) > MAX_DEPTH:
                raise ConfigError(f"{file}: with its includes, the config is nested more than {MAX_DEPTH} deep.")
            places = _places(file, span, local, line_ends)
            included = self._include(value[INCLUDE], chain, at + local, places[INCLUDE]) if INCLUDE in places else {}
            own: dict[Any, Any] = {}
            for child in span.children:
                if child.key != INCLUDE:
                    self.report.places[(*at, *local, child.key)] = places[child.key]
                    own[child.key] = visit(value[child.key], child, (*local, child.key))
            if isinstance(value, list):
                return list(own.values())
            if own and not isinstance(included, dict):
                raise ConfigError(f"{file}, line {places[INCLUDE].line}: beside other keys, include an object.")
            return deep_merge(included, own) if own else included

        return visit(data, read_spans(text), ())

    def _include(self, names: Any, chain: tuple[Path, ...], at: KeyPath, place: SourceLocation) -> Any:
        where = f"{place.file}, line {place.line}: {INCLUDE}"
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list) or not all(isinstance(name, str) and "\0" not in name for name in names):
            raise ConfigError(f"{where} takes a file name or a list of them.")
        merged: Any = {}
        for name in names:
            file = self.report.includes[at] = self._locate(name, chain, where)
            part = self._read((*chain, file), at)
            if len(names) > 1 and not isinstance(part, dict):
                raise ConfigError(f"{where} can merge only objects, and {name} holds something else.")
            merged = deep_merge(merged, part) if isinstance(part, dict) else part
        return merged

    def _locate(self, name: str, chain: tuple[Path, ...], where: str) -> Path:
        file = expand_path(name, chain[-1].parent, self.environ)
        self.sources.watch(file)
        file = self.sources.find(file) or file
        real = os.path.realpath(file)
        extra = self.environ.get("MADANG_INCLUDE_ROOTS", "").split(os.pathsep)
        roots = [self.file.parent, *(expand_path(root, self.file.parent, self.environ) for root in extra if root)]
        self._includes += 1
        if not any(Path(real).is_relative_to(os.path.realpath(root)) for root in roots):
            raise ConfigError(f"{where} {name} is outside {roots[0]}. Add its folder to MADANG_INCLUDE_ROOTS.")
        if real in map(os.path.realpath, chain):
            raise ConfigError(f"{where} goes in a circle: {' -> '.join(step.name for step in (*chain, file))}.")
        if len(chain) > MAX_INCLUDE_DEPTH or self._includes > MAX_INCLUDES:
            raise ConfigError(f"{where} is over the limit of {MAX_INCLUDE_DEPTH} levels or {MAX_INCLUDES} files.")
        if file not in self.sources.drafts and not file.exists():
            raise ConfigError(f"{where} names {file}, which does not exist.")
        return file


def _places(file: Path, span: Span, local: KeyPath, line_ends: list[int]) -> dict[str | int, SourceLocation]:
    places: dict[str | int, SourceLocation] = {}
    for child in span.children:
        place = SourceLocation(file, bisect(line_ends, child.start) + 1, (*local, child.key))
        if first := places.get(child.key):
            raise ConfigError(
                f"{file}, line {place.line}: {show_key(place.path)} is already set on line {first.line}. "
                "Merge the two, or one would be lost."
            )
        places[child.key] = place
    return places
