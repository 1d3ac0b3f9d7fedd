"""The files that a command line would execute, so far as its text and theirs tell. All of it blocks on the disk."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from madang.permissions.shell.allowlist import CommandEnvironment, runs_other_code
from madang.permissions.shell.parsing import parse_loosely
from madang.permissions.shell.survey import MOST_ENTRIES, entries_below
from madang.store.approvals import Grant
from madang.system.digests import digest_of_files
from madang.system.spellings import find_file

# These run whatever the project in their folder says.
_BUILDERS = re.compile(
    r"g?make|just|npm|npx|pnpm|yarn|bun|deno|cargo|go|uv|poetry|pytest|unittest|tox|rake|bundle|gradlew?|mvn|pip3?"
)
_CODE = re.compile(
    r".*\.(py|pth|sh|bash|zsh|[cm]?[jt]sx?|rb|pl|php|lua|awk|mk|rs|go|c|cc|cpp|h|java|kts?|gradle|swift|applescript|so)"
    r"|(gnu)?makefile|justfile|rakefile|gemfile|package\.json|deno\.json|\.npmrc|\.yarnrc.*|pom\.xml"
    r"|(pyproject|cargo|uv)\.toml|(tox|pytest)\.ini|setup\.cfg|requirements.*\.txt",
    re.IGNORECASE,
)
_READ_BYTES = 1 << 20
_MOST_LISTED = 200


@dataclass(frozen=True, slots=True)
class Code:
    """Files that are executed, and one hash of their names and contents."""

    files: frozenset[Path] = frozenset()
    digest: str = ""

    def grant(self, kind: str, name: str, label: str) -> Grant:
        """An "always" that ends when this code changes."""
        files = tuple(sorted(map(str, self.files)))
        can_list = len(files) <= _MOST_LISTED and all(map(str.isprintable, files))
        return Grant(kind, f"{name}\0{self.digest}", label, files if can_list else (), self.digest)


def code_of(line: str, around: CommandEnvironment) -> Code:
    commands = [command.words for command in parse_loosely(line)]
    folders = [around.cwd]
    for words in commands:
        moves = (there for word, there in pairwise(words) if word in ("cd", "-C", "--prefix"))
        folders += [path_of(there, folders[-1], around) for there in moves]
    launching = [words for words in commands if _is_launcher(words[0])]
    names = [words[0] for words in commands if "/" in words[0]]
    # An interpreter's first operand is its script, whatever it is called.
    names += [word for words in launching for word in [it for it in words[1:] if not it.startswith("-")][:1]]
    names += [word for words in commands for word in words[1:] if launching and _CODE.fullmatch(word)]
    found = _with_what_they_use(path_of(name, folder, around) for name in names for folder in folders)
    for words in commands:
        if any(_BUILDERS.fullmatch(Path(word).name) for word in (words if words in launching else words[:1])):
            found.update(*map(_code_below, folders))
        elif words in launching and "-I" not in words and not {"-c", "-m", "-e"}.isdisjoint(words):
            found |= _with_what_they_use(it for folder in folders for it in _mentioned(line, folder))
        elif words[0] == "git":  # it takes any folder with these two files for a repository, and obeys its config
            above = (it for folder in folders for it in (folder, *folder.parents))
            found |= {it / "config" for it in above if _is_file(it / "HEAD") and _is_file(it / "config")}
    return Code(frozenset(found), digest_of_files(found)) if found else Code()


def skill_of(script: Path) -> Path | None:
    return next((folder for folder in script.parents[:4] if find_file(folder, "SKILL.md")), None)


def path_of(word: str, folder: Path, around: CommandEnvironment) -> Path:
    """With links resolved."""
    word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: around.env.get("HOME", "~"), word)
    return Path(os.path.realpath(folder / word[:4096]))


def _is_launcher(program: str) -> bool:
    return runs_other_code(program) or program in ("source", ".", "uv")


def _with_what_they_use(scripts: Iterable[Path]) -> set[Path]:
    found: set[Path] = set()
    waiting = list(scripts)
    while waiting:
        if (script := waiting.pop()) in found or not _is_file(script):
            continue
        with suppress(OSError), script.open("rb") as file:
            text = file.read(_READ_BYTES)
            if b"\0" in text[:1024] and not os.access(script.parent, os.W_OK):
                continue  # an installed program, which an update would change
            found.add(script)
            if skill := skill_of(script):
                found.update(_code_below(skill))
            elif b"\0" not in text[:1024]:
                waiting += _mentioned(text.decode(errors="replace"), script.parent)
    return found


def _mentioned(text: str, folder: Path) -> Iterator[Path]:
    """The code in the folder that the text names, or that Python would take for a module of its own."""
    words = set(re.findall(r"[\w-]+", text))
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            stem = entry.name.partition(".")[0]
            shadows = "import" in words and stem in sys.stdlib_module_names
            if entry.is_dir():
                is_package = _is_file(Path(entry.path, "__init__.py"))
                is_used = f"{entry.name}/" in text or f"from {entry.name}" in text or f"import {entry.name}" in text
                if is_used or (is_package and (stem in words or shadows)):
                    yield from _code_below(Path(entry.path))
            elif (stem in words or shadows) and _is_code(entry):
                yield Path(entry.path).resolve()


def _code_below(folder: Path) -> Iterator[Path]:
    return (Path(it.path).resolve() for it in islice(entries_below([folder]), MOST_ENTRIES) if _is_code(it))


def _is_code(entry: os.DirEntry[str]) -> bool:
    is_program = "." not in entry.name and os.access(entry.path, os.X_OK)
    return bool(is_program or _CODE.fullmatch(entry.name)) and _is_file(Path(entry.path))


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - unlike Path.is_file, it does not raise on a name that is too long
