"""Keeps the bytes of a file whose encoding is a guess, before a tool changes it."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from madang.core.errors import MadangError
from madang.core.messages import ToolCall
from madang.core.tools import ToolContext
from madang.system.charsets import doubt_about
from madang.tools.files import load, text_or_nothing
from madang.tools.patch_format import parse_patch
from madang.tools.results import LargeResults


@dataclass(frozen=True, slots=True)
class OriginalFiles:
    """After a wrong guess, a change would mix two encodings or save the misreading."""

    _results: LargeResults

    async def keep(self, ctx: ToolContext, call: ToolCall) -> None:
        if call.name not in ("write", "edit", "apply_patch"):
            return
        for number, (path, raw) in enumerate(await asyncio.to_thread(list, _in_doubt(ctx, call))):
            copy = await self._results.keep(ctx, f".{number}{path.suffix}", raw)
            if ctx.turn:
                ctx.turn.step("original", tool=call.name, note=f"The bytes that {path} had are in {copy}")


def _in_doubt(ctx: ToolContext, call: ToolCall) -> Iterator[tuple[Path, bytes]]:
    names = [str(call.arguments.get("path"))]
    with suppress(MadangError, OSError, ValueError):  # the tool will say what is wrong with the call
        if call.name == "apply_patch":
            changes = parse_patch(str(call.arguments.get("input")))
            names = [change.path for change in changes if change.kind == "Update File"]
        for name in names:
            raw = load(path := ctx.resolve(name, "write"))
            if doubt_about(raw) and text_or_nothing(raw):
                yield path, raw
