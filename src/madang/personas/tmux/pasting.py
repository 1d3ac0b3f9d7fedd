"""Puts a message into another program: wait for its prompt, paste, send Enter apart, and see that it was taken."""

import asyncio
import fcntl
import os
import re
import termios
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from madang.config.snapshot import Config
from madang.core.codec import short_hash, storable
from madang.core.errors import MadangError
from madang.personas.tmux.client import Pane, Tmux

_POLL_SECONDS = 0.1
_QUIET_SECONDS = 0.4  # a program may take an Enter that comes sooner for part of the paste
_ECHO_SECONDS = 5
_TAKEN_SECONDS = 4
_ENTER_TRIES = 3
_LINE_BYTES = 4095 if os.uname().sysname == "Linux" else 1023
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # they would act as keys, or end the paste early
_SHELLS = ("sh", "bash", "zsh", "fish", "dash", "ksh", "nu")


class NotReadyError(MadangError):
    """Nothing was typed, so it can simply be tried again."""


@dataclass(frozen=True, slots=True)
class _View:
    """The place where input is typed. Clocks and spinners elsewhere on the screen are left out."""

    ready: bool
    cursor: tuple[int, int]
    line: str
    busy: bool


class Paster:
    """Pastes one message into a tmux pane."""

    def __init__(self, config: Config, session: str, prompt: str | None = None) -> None:
        self._tmux = Tmux(config)
        self._session = session
        self._home = config.home.path
        self._prompt = (prompt or config.tmux.prompt).strip()
        self._busy = config.tmux.busy

    async def send(
        self,
        text: str,
        seconds: float,
        *,
        on_pasted: Callable[[], Awaitable[object]] | None = None,
        pasted: bool = False,
        from_agent: bool = False,
    ) -> None:
        """With `pasted`, finishes an earlier try that was cut off. An agent's words never go to a stray shell."""
        text = _CONTROLS.sub("", storable(text).replace("\r\n", "\n").replace("\r", "\n")).rstrip("\n")
        if not text.strip():
            raise MadangError("The message is empty.")
        deadline = time.monotonic() + seconds
        pane = await self._tmux.pane(self._session)
        if from_agent and not pane.agent and pane.command in _SHELLS:
            raise NotReadyError(f'The tmux session "{self._session}" shows a shell. Start its program there.')
        async with self._alone(deadline):
            if pasted:
                if not (view := await self._look(pane)).ready and not view.busy:
                    await self._submit(pane, view, tries=1)
                return
            before = await self._wait_for_prompt(pane, deadline, seconds)
            await asyncio.to_thread(self._check_fits, pane, text)
            buffer = f"madang-{uuid.uuid4().hex}"
            await self._tmux.run("load-buffer", "-b", buffer, "-", stdin=text.encode())
            await self._tmux.run("paste-buffer", "-d", "-p", "-r", "-b", buffer, "-t", pane.id)
            if on_pasted:
                await on_pasted()
            typed = await self._settled(pane, before)
            await self._submit(pane, typed, tries=_ENTER_TRIES if typed != before else 1)

    @asynccontextmanager
    async def _alone(self, deadline: float) -> AsyncIterator[None]:
        """Two senders at one prompt would make one message of their two."""
        folder = self._home / "locks"
        await asyncio.to_thread(folder.mkdir, mode=0o700, parents=True, exist_ok=True)
        path = folder / f"tmux-{short_hash(self._session, 16)}"
        with await asyncio.to_thread(path.open, "a") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() >= deadline:
                    raise NotReadyError(
                        f'Another message is ahead of this one for "{self._session}". Nothing was sent.'
                    )
                await asyncio.sleep(_POLL_SECONDS)
            yield

    async def _look(self, pane: Pane) -> _View:
        facts = "#{cursor_x} #{cursor_y} #{history_size} #{pane_in_mode} #{pane_dead}"
        shown = await self._tmux.run("display", "-p", "-t", pane.id, facts, ";", "capture-pane", "-p", "-t", pane.id)
        head, *lines = shown.split("\n")
        x, y, scrolled, in_mode, dead = map(int, head.split())
        if dead:
            raise NotReadyError(f'The program in "{self._session}" has ended. Start it again with `madang tmux up`.')
        line = lines[y]
        if any(each.strip() for each in lines[y:]):
            # What follows the cursor is a hint or a border; a menu's marker stands under the cursor, not before it.
            at_prompt = _left_of(line, x).rstrip().endswith(self._prompt)
        else:
            at_prompt = "".join(lines[max(y - 1, 0) : y]).strip() == self._prompt
        busy = any(words in each for each in lines[max(y - 3, 0) :] for words in self._busy)
        return _View(at_prompt and not busy and not in_mode, (x, y + scrolled), line, busy)

    async def _wait_for_prompt(self, pane: Pane, deadline: float, seconds: float) -> _View:
        last = None
        while True:
            view = await self._look(pane)
            if view.ready and view == last:
                return view
            if time.monotonic() >= deadline and not (view.ready and last is None):
                raise NotReadyError(
                    f'Timed out: "{self._session}" showed no empty {self._prompt} prompt within {seconds:g} s, so '
                    "nothing was sent. It is busy, someone is typing there, or it has another prompt (tmux.prompt)."
                )
            last = view
            await asyncio.sleep(_POLL_SECONDS)

    def _check_fits(self, pane: Pane, text: str) -> None:
        if max(len(line.encode()) for line in text.split("\n")) <= _LINE_BYTES:
            return
        with suppress(OSError, termios.error):
            terminal = os.open(pane.tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                by_lines = termios.tcgetattr(terminal)[3] & termios.ICANON
            finally:
                os.close(terminal)
            if by_lines:
                raise MadangError(
                    f'The program in "{self._session}" reads plain lines, which the terminal cuts at {_LINE_BYTES} '
                    "bytes. Nothing was sent. Break up the long line."
                )

    async def _settled(self, pane: Pane, before: _View) -> _View:
        """The view once the paste has shown up and stopped moving."""
        view = before
        since = time.monotonic()
        limit = since + _ECHO_SECONDS * 4
        while time.monotonic() < min(limit, since + (_ECHO_SECONDS if view == before else _QUIET_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            if (new := await self._look(pane)) != view:
                view = new
                since = time.monotonic()
        return view

    async def _submit(self, pane: Pane, typed: _View, tries: int) -> None:
        for _ in range(tries):
            await self._tmux.run("send-keys", "-t", pane.id, "Enter")
            limit = time.monotonic() + _TAKEN_SECONDS
            while time.monotonic() < limit:
                try:
                    if await self._look(pane) != typed:
                        return
                except MadangError:  # it took the message and ended
                    return
                await asyncio.sleep(_POLL_SECONDS)
        raise MadangError(f'The text was pasted into "{self._session}", but Enter had no effect. Look at that session.')


def _left_of(line: str, column: int) -> str:
    from prompt_toolkit.utils import get_cwidth

    width = 0
    for index, char in enumerate(line):
        if (width := width + get_cwidth(char)) > column:
            return line[:index]
    return line
