"""The few tmux commands that rooms need. A session is only ever found by its exact name."""

import asyncio
import shutil
from dataclasses import dataclass
from subprocess import PIPE

from madang.config.snapshot import Config
from madang.core.errors import MadangError, NotFoundError
from madang.system.children import allowlisted

MARK = "@madang"  # a pane option: the agent whose room it is
_COMMAND_SECONDS = 30
_NO_SERVER = ("no server running", "No such file or directory", "server exited", "no current target")
_PANE_FIELDS = ("pane_id", "window_active", "pane_active", "pane_dead", MARK, "pane_tty", "pane_current_command")


@dataclass(frozen=True, slots=True)
class Pane:
    """One tmux pane."""

    id: str
    session: str
    active: bool
    dead: bool
    agent: str  # empty unless Madang made it
    tty: str
    command: str


class Tmux:
    """Runs tmux commands on one socket."""

    def __init__(self, config: Config) -> None:
        self._env = allowlisted(config.env, names=("TMUX", "TMUX_TMPDIR"))
        self._socket = ["-S", str(config.path(config.tmux.socket))] if config.tmux.socket else []

    async def run(self, *args: str, stdin: bytes = b"", here: bool = False) -> str:
        """`here` asks the server that this process runs in, whatever the config names."""
        if not (program := shutil.which("tmux", path=self._env.get("PATH"))):
            raise MadangError("tmux is not installed. Install it with your system's package manager.")
        argv = (program, "-u", *([] if here else self._socket), *args)
        process = await asyncio.create_subprocess_exec(*argv, env=self._env, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        try:
            out, err = await asyncio.wait_for(process.communicate(stdin), _COMMAND_SECONDS)
        except TimeoutError:
            raise MadangError(f"tmux did not answer within {_COMMAND_SECONDS} s.") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise MadangError(f"tmux {args[0]} failed: {err.decode(errors='replace').strip()}")
        return out.decode(errors="replace")

    async def panes(self) -> list[Pane]:
        layout = "\t".join(f"#{{{name}}}" for name in (*_PANE_FIELDS, "session_name"))
        try:
            listing = await self.run("list-panes", "-a", "-F", layout)
        except MadangError as error:
            if any(words in str(error) for words in _NO_SERVER):
                return []
            raise
        rows = (line.split("\t", len(_PANE_FIELDS)) for line in listing.split("\n") if line)
        return [
            Pane(id, session, window == pane == "1", dead == "1", agent, tty, command)
            for id, window, pane, dead, agent, tty, command, session in rows
        ]

    async def pane(self, session: str) -> Pane:
        """The room's own pane if the session has one, otherwise the one in front."""
        panes = await self.panes()
        if found := pane_of(panes, session):
            return found
        names = ", ".join(dict.fromkeys(pane.session for pane in panes)) or "none"
        raise NotFoundError(f'There is no tmux session named exactly "{session}". Running: {names}.')


def pane_of(panes: list[Pane], session: str) -> Pane | None:
    own = (pane for pane in panes if pane.session == session)
    return max(own, key=lambda pane: (bool(pane.agent), pane.active), default=None)
