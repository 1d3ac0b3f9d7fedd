"""Files whose encoding had to be guessed."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from madang.config.snapshot import Config
from madang.findings import Finding
from madang.personas.loader import Part, path_of
from madang.system.files import Guess, UnreadableError, guess_in, read_bytes
from madang.system.spellings import spellings

_NAMED = 10
_FOLDERS = ("memory", "skills", "flows", "hooks")
_SUFFIXES = (".md", ".yaml", ".yml")


def check_encodings(config: Config) -> Iterator[Finding]:
    of_config = config.loaded.sources.stamps
    found = []
    for file in dict.fromkeys((*of_config, *_documents(config))):
        with suppress(OSError, UnreadableError):  # whatever reads such a file reports it
            if guess := guess_in(read_bytes(file)):
                found.append(_finding(file, guess, secret=file in of_config))
    found.sort(key=lambda each: each.severity != "warning")
    yield from found[:_NAMED]
    if rest := found[_NAMED:]:
        message = f"The encoding of {len(rest)} more file(s) is a guess."
        yield Finding("file.encoding", rest[0].severity, message, "Save the others anew, and run the doctor again.")


def _finding(file: Path, guess: Guess, *, secret: bool) -> Finding:
    place = f"{file}, line {guess.line}:"
    if guess.as_utf8 is None:
        reading = "" if secret else f' It reads "{guess.as_korean}".'
        message = f"{place} this is taken for Korean in CP949, which is a guess.{reading}"
        fix = "Open it in its own encoding and save it as UTF-8. A few words of Chinese or Japanese can pass for CP949."
        return Finding("file.encoding", "warning", message, fix)
    reading = (
        ", but could be Korean in CP949" if secret else f' "{guess.as_utf8}", but in CP949 it is "{guess.as_korean}"'
    )
    fix = (
        "If it is Korean, open it as CP949 and save it as UTF-8. If not, saving it as UTF-8 with a BOM ends the doubt."
    )
    return Finding("file.encoding", "info", f"{place} this is read as UTF-8{reading}.", fix)


def _documents(config: Config) -> Iterator[Path]:
    workspaces = [config.agent(id).workspace for id in config.agent_ids]
    folders = [it for root in (config.home.path, *workspaces) for name in _FOLDERS for it in spellings(root / name)]
    files = [file for workspace in workspaces for file in workspace.glob("*")]
    files += [file for folder in folders for pattern in ("*", "*/*") for file in folder.glob(pattern)]
    yield from sorted(file for file in files if file.suffix.lower() in _SUFFIXES)
    yield from filter(None, (path_of(config, id, part) for id in config.agent_ids for part in get_args(Part)))
