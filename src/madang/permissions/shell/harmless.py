"""Programs that only show something, with the arguments that keep them so."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from madang.core.tools import Access, ToolError
from madang.permissions.shell.allowlist import CommandEnvironment, is_filter, miss
from madang.permissions.shell.parsing import NotPlainError, SimpleCommand, parse

Resolve = Callable[[str, Access], Path]
# What each argument must match. An operand of `date` or `hostname` would set the clock or the name.
_WITHOUT_FILES = {
    "date": r"\+.*|-[uR]|-I[a-z]*",
    "cal": r"\d+",
    "df": r"-[hHk]+",
    "echo": r".*",
    "uname": r"-[amnprsv]+",
    "which": r"\w[\w.+-]*",
    **dict.fromkeys(("pwd", "whoami", "id", "hostname", "uptime", "true"), r"(?!)"),
}
# The options of each. None of them descends into folders, waits, or names a file.
_WITH_FILES = {
    "ls": r"-[1aAdFhlrSt]+",
    "cat": r"-n",
    "head": r"-[nc]?\d+",
    "tail": r"-[nc]?\+?\d+",
    "wc": r"-[lwcm]+",
    "grep": r"-[cEFhHilnovwx]+",
}
READERS = frozenset((*_WITHOUT_FILES, *_WITH_FILES))
_LOCAL = (*_WITHOUT_FILES, "ls", "mkdir", "rmdir", "touch", "cp", "mv", "rm", "chmod", "git")
_LOCAL_GIT = re.compile(
    r"git( -C \S+| -c '?user\.[^=]+=([^']*'|\S*))* "
    r"(init|add|commit|status|diff|log|branch|tag|switch|checkout|restore|reset|stash|merge|rm|mv)( |$)"
)
_INTO_FILE = re.compile(r" >>? ?(?!/dev/)[\w./~-]+(?=$|[ ;\n])")


def is_local(line: str, around: CommandEnvironment) -> bool:
    """Whether it is made of installed programs that fetch nothing, such as `git commit`. Looks at the disk."""
    try:
        commands = [it for it in parse(_INTO_FILE.sub("", line)) if it.words[0] != "cd" and not is_filter(it)]
    except NotPlainError:
        return False
    is_installed = not any(miss(shlex.quote(it.words[0]), _LOCAL, around) for it in commands)
    gits = (shlex.join(it.words) for it in commands if Path(it.words[0]).name == "git")
    return is_installed and all(map(_LOCAL_GIT.match, gits))


def is_harmless(line: str, around: CommandEnvironment, resolve: Resolve | None) -> bool:
    """Looks at the disk. `resolve` raises ToolError for a path that the run may not read; None allows no file."""
    if miss(line, sorted(READERS), around):
        return False
    try:
        return all(_is_harmless(command, around.cwd, resolve) for command in parse(line))
    except ToolError:
        return False


def _is_harmless(command: SimpleCommand, cwd: Path, resolve: Resolve | None) -> bool:
    program, *arguments = command.words
    if command.expanding or program not in READERS:
        return False
    if program in _WITHOUT_FILES:
        return all(re.fullmatch(_WITHOUT_FILES[program], argument) for argument in arguments)
    if program in ("head", "tail") and arguments[:1] in (["-n"], ["-c"]):
        arguments[:2] = ["".join(arguments[:2])]
    while arguments and re.fullmatch(_WITH_FILES[program], arguments[0]):
        del arguments[0]
    if any(argument.startswith("-") for argument in arguments):
        return False
    names = arguments[1:] if program == "grep" else arguments or (["."] if program == "ls" else [])
    if not resolve:
        return not names
    for name in names:
        resolve(str(cwd / name), "read")
    return True
