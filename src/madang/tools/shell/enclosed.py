"""What goes with a command in the default sandbox: a watch on steering files, and advice when it cannot work there."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from madang.permissions.shell.default_sandbox import Enclosure
from madang.permissions.shell.parsing import parse_loosely
from madang.permissions.shell.reach import CLIENTS
from madang.system.tasks import Background
from madang.tools.shell.process import ShellProcess

_LEAVE = "To ask the owner to run it outside, call exec again with elevated: true."
_ADVICE = f"[It ran in a sandbox: no network or keys, only your folders, persona files and .git read-only. {_LEAVE}]"
_WANTS = re.compile(
    r"network|resolve|name resolution|getaddrinfo|connect|ENOTFOUND|EAI_AGAIN|read-only|permission denied"
    r"|not permitted|no such file|not found|resource busy|no module named|not set|api.?key|token",
    re.IGNORECASE,
)
# These succeed in silence, or describe the sandbox as though it were the machine.
_ABOUT_THE_HOST = re.compile(r"curl|ps|top|p(grep|kill)|lsof|ss|netstat|ip|ifconfig|df|mount|env|printenv|who")
_MAKES_PROTECTED = re.compile(r"(git( -[cC] \S+)* (init|clone)|python[\d.]* -m venv|uv venv|virtualenv)( |$)")
_LOOK_SECONDS = 0.1


def must_leave(line: str) -> bool:
    """Whether it makes a repository or a Python environment, which would seem to work inside and then be taken away."""
    starts = (" ".join([Path(it.words[0]).name, *it.words[1:]]) for it in parse_loosely(line))
    return any(map(_MAKES_PROTECTED.match, starts))


def advice(line: str, output: str, *, failed: bool, withheld: Collection[str]) -> str:
    """Empty unless the sandbox is a likely cause of what happened. `withheld` names the variables that it lacked."""
    programs = [Path(command.words[0]).name for command in parse_loosely(line)]
    needs_host = any(_ABOUT_THE_HOST.fullmatch(name) or CLIENTS.fullmatch(name) for name in programs)
    needs_host |= bool(re.search(r"(^|\s)(~|\$HOME)", line)) or any(it in withheld for it in re.findall(r"\w+", line))
    went_wrong = failed or re.search(r"(?im)error|^\S+: ", output[-500:])
    return _ADVICE if needs_host or (went_wrong and _WANTS.search(output[-4000:])) else ""


@asynccontextmanager
async def watched(
    job: ShellProcess, enclosure: Enclosure, around: AbstractAsyncContextManager[None]
) -> AsyncIterator[None]:
    """Ends a command that makes a steering file, and moves the file out of the agent's folders."""
    survey = enclosure.survey

    async def watch() -> None:
        while not await job.wait(_LOOK_SECONDS):
            if await asyncio.to_thread(survey.planted):
                await job.kill()

    async with around:
        try:
            async with Background() as tasks:
                tasks.start(watch(), "the watch on steering files")
                yield
        finally:
            if held := await asyncio.shield(asyncio.to_thread(survey.hold_back, enclosure.scratch.with_name("held"))):
                moves = "; ".join(f"{path} was moved to {there}" for path, there in list(held.items())[:10])
                note = f"\n[A sandboxed command may not make files that later runs obey: {moves}. {_LEAVE}]"
                job.output.add(note.encode(errors="replace"), last=True)
