"""Cuts a large result for the model, and keeps it whole in a folder that only its own session and sender can read."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from madang.config.live import LiveConfig
from madang.core.codec import short_hash, storable
from madang.core.messages import Text, ToolResult, text_of
from madang.core.outside import is_marked
from madang.core.runs import Run
from madang.core.tools import Access, ToolContext
from madang.memory.audience_filter import Viewer
from madang.permissions.settings import overlaid, scopes
from madang.system.files import write_atomic
from madang.tools.files import OUTSIDE_SUFFIX, PAGE_CHARS

log = logging.getLogger(__name__)
_KEPT_SECONDS = 7 * 86400
_SWEEP_SECONDS = 3600
_NOTICE_CHARS = 400


class LargeResults:
    """Shortens large tool results, and saves them whole."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._swept = 0.0

    def roots(self, run: Run, access: Access) -> Sequence[Path]:
        return [folder] if access == "read" and (folder := self._folder(run)).is_dir() else []

    async def keep(self, ctx: ToolContext, suffix: str, content: bytes) -> Path:
        """Save what a call produced, for a week."""
        path = self._folder(ctx.run) / f"{short_hash(ctx.run.id + ctx.call_id, 16)}{suffix}"
        await asyncio.to_thread(self._write, path, content)
        return path

    async def cut(self, ctx: ToolContext, result: ToolResult) -> ToolResult:
        text = text_of(result.content)
        limit = overlaid([tools for _, tools in scopes(self._config.current, ctx.run.agent.id)]).max_result_chars
        # `read` is how a kept result is read back, and it pages by itself.
        if len(text) <= (max(limit, PAGE_CHARS + 1000) if result.name == "read" else limit):
            return result
        head = text[: (limit - _NOTICE_CHARS) * 3 // 4]
        tail = text[-((limit - _NOTICE_CHARS) // 4) :]
        try:
            path = await self.keep(ctx, OUTSIDE_SUFFIX if is_marked(text) else ".txt", storable(text).encode())
            line = head.count("\n") + 1
            rest = f"The whole result is in {path}; read it from offset={line}"
        except OSError as error:
            log.error("A long result of %s could not be kept: %s", result.name, error)
            rest = f"They could not be kept ({error.strerror}), so ask for less at a time"
        if ctx.turn:
            ctx.turn.step("cut", tool=result.name, chars=len(text), note=rest)
        left_out = len(text) - len(head) - len(tail)
        shown = f"{head}\n\n[...]\n\n{tail}\n[{left_out:,} characters are left out at [...]. {rest}.]"
        return replace(result, content=(Text(shown), *(part for part in result.content if not isinstance(part, Text))))

    def _folder(self, run: Run) -> Path:
        reader = f"{run.session} {run.authority.audience} {run.authority.caller}"
        name = short_hash(str(run.session) if Viewer.of(run).sees_all else reader, 16)
        return self._config.current.home.path / "results" / name

    def _write(self, path: Path, content: bytes) -> None:
        now = time.time()  # compared with the disk's own times
        if now - self._swept > _SWEEP_SECONDS:
            self._swept = now
            for old in [*path.parent.parent.glob("*/*"), *path.parent.parent.glob("*")]:
                with suppress(OSError):
                    if now - old.stat().st_mtime > _KEPT_SECONDS:
                        old.rmdir() if old.is_dir() else old.unlink()
        write_atomic(path, content, mode=0o600)
