"""Whom a command line could send data to, and which files it could change, so far as its text tells."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from madang.core.links import links_of
from madang.permissions.shell.allowlist import CommandEnvironment, find_acts
from madang.permissions.shell.code import path_of
from madang.permissions.shell.harmless import READERS
from madang.permissions.shell.parsing import SimpleCommand, parse_loosely

CLIENTS = re.compile(r"ssh|scp|sftp|rsync|nc|ncat|netcat|socat|telnet|ftp|ping6?|dig|host|nslookup|whois|https?|wget")
# The options of curl that touch no file and lead to no other host than the address names.
_CURL_FLAG = re.compile(
    r"-[sSfLiIGgv46]+|--(silent|show-error|fail|fail-with-body|location|include|head|get|compressed|globoff)"
)
_CURL_VALUED = re.compile(
    r"-[sSfLiIGgv46]*[XHdmAu]|--(request|header|data|data-raw|data-urlencode|json|max-time|connect-timeout|retry|user)"
)
_CURL_ADDRESS = re.compile(r"(https?://)?[\w.-]+(:\d+)?([/?#]\S*)?")
_OTHER_ADDRESS = re.compile(r"\w+://[^\s'\"]+|[\w.+-]+@[\w-]+(?:\.[\w-]+)+|^[\w-]+(?:\.[\w-]+)+(?=:)|^\+\d{8,15}$")
# What these change, or run, is in their input and not in their arguments.
_OPEN_ENDED = re.compile(r"(bsd|g)?tar|unzip|7za?|cpio|ditto|patch|g?sed|rsync|wget|crontab")
_OPEN_ENDED_GIT = re.compile(r"apply|am|checkout|restore|reset|stash|switch|config|-c|submodule|bisect")
_RUNNING_OPTION = re.compile(r"--(exe|upl|rece|pre\b|to-com|use-comp|compress-p|config|open-files|script-sh|ext-d).*")
_COPIERS = ("cp", "mv", "ln", "install", "rm")
_MOST_MATCHES = 200


@dataclass(slots=True)
class Reach:
    """What a line's arguments name."""

    addresses: list[str] = field(default_factory=list)  # links, hosts, mail addresses and phone numbers
    paths: list[Path] = field(default_factory=list)  # that it could change, with links resolved
    unclear: list[str] = field(default_factory=list)  # programs whose arguments do not show all that they would do


def reach_of(line: str, around: CommandEnvironment) -> Reach:
    """Looks at the disk."""
    reach = Reach()
    folder = around.cwd
    for command in parse_loosely(line):
        program = Path(command.words[0]).name
        arguments = command.words[1:]
        if program == "cd" and arguments:
            folder = path_of(arguments[0], folder, around)
        elif program in READERS:
            written = arguments[arguments.index(">") + 1 :] if ">" in arguments else []
            reach.paths += [path_of(word, folder, around) for word in written]
        elif addresses := curl_addresses(command):
            reach.addresses += addresses
        else:
            paths = list(_paths(command, folder, around))
            reach.paths += paths
            reach.addresses += _addresses(program, arguments)
            # A folder's files land under their own names, which may be those of steering files.
            into_own = program in _COPIERS and any(own.is_relative_to(it) for it in paths for own in around.writable)
            if into_own or _is_open_ended(program, command):
                reach.unclear.append(program)
    return reach


def curl_addresses(command: SimpleCommand) -> list[str]:
    """The addresses of a `curl` that does nothing but talk to them. Empty for any other command."""
    if command.words[0] != "curl":
        return []
    addresses = []
    words = iter(enumerate(command.words))
    next(words)
    for index, word in words:
        if _CURL_VALUED.fullmatch(word):
            index, value = next(words, (0, "@"))
            if index in command.expanding or re.match(r"[^=]*@" if "urlencode" in word else "@", value):
                return []
        elif word.startswith("-"):
            if not _CURL_FLAG.fullmatch(word):
                return []
        elif _CURL_ADDRESS.fullmatch(word) and not (index in command.expanding and re.match(r"[^/]*[?*]", word)):
            addresses.append(word if re.match("https?://", word) else f"http://{word}")
        else:
            return []
    return addresses


def _addresses(program: str, arguments: Sequence[str]) -> Iterator[str]:
    for word in arguments:
        found = _OTHER_ADDRESS.findall(word) or [address for _, _, address in links_of(word)]
        is_operand = CLIENTS.fullmatch(program) and not re.fullmatch(r"-\w|--[\w-]+|\d{1,5}", word)
        yield from found or ([word] if is_operand else [])


def _paths(command: SimpleCommand, folder: Path, around: CommandEnvironment) -> Iterator[Path]:
    for index, word in enumerate(command.words[1:], 1):
        names = {word, word.partition("=")[2], word[2:] if word.startswith("-") else "", word.partition("@")[2]}
        for name in filter(None, names):
            yield (path := path_of(name, folder, around))
            if index in command.expanding:
                matches = glob.iglob(str(path))  # noqa: PTH207
                yield from (path_of(it, folder, around) for it in islice(matches, _MOST_MATCHES))


def _is_open_ended(program: str, command: SimpleCommand) -> bool:
    arguments = command.words[1:]
    if program == "git" and any(map(_OPEN_ENDED_GIT.fullmatch, arguments)):
        return True
    is_named = program == "curl" or bool(_OPEN_ENDED.fullmatch(program))
    return is_named or find_acts(command) or any(map(_RUNNING_OPTION.fullmatch, arguments))
