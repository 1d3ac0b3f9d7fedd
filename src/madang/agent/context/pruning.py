"""Shortening tool results in the request. The stored ones never change.

A provider caches the longest prefix that it has seen, so equal history must give equal bytes. Results are
therefore cut only up to a saved mark, which moves when the cache is cold or about to be lost anyway.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby

from madang.config.schema.memory import ContextPruning
from madang.core.messages import AssistantMessage, Image, Message, Text, ToolResult, text_of
from madang.core.tokens import text_size
from madang.models.images import note_for

SETTING = "prunedThrough"
CUT = re.compile(r"\[\.\.\. ([\d,]+) characters of this result were cut")
_SPARED_REPLIES = 3
_LONG_CHARS = 4000
_KEPT_CHARS = 1500


def next_mark(messages: Sequence[Message], settings: ContextPruning) -> str | None:
    """The newest result that may be cut. Those of the last three replies are still being worked with."""
    replies = [at for at, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    old = messages[: replies[-_SPARED_REPLIES]] if len(replies) >= _SPARED_REPLIES else ()
    return next((_mark(m) for m in reversed(old) if isinstance(m, ToolResult) and _prunable(m, settings)), None)


def pruned(messages: Sequence[Message], mark: str | None, settings: ContextPruning) -> Sequence[Message]:
    if not mark:
        return messages
    end = next((at + 1 for at, m in enumerate(messages) if isinstance(m, ToolResult) and _mark(m) == mark), 0)
    cut = (_cut(m) if isinstance(m, ToolResult) and _prunable(m, settings) else m for m in messages[:end])
    return [*cut, *messages[end:]]


def capped(messages: Sequence[Message], tokens: int) -> list[Message]:
    """The results of one reply share `tokens`, so that no single step can overflow the window."""
    fitted: list[Message] = []
    for _, run in groupby(messages, key=type):
        group = list(run)
        share = max(tokens // len(group), 100)
        fitted += (_within(m, share) if isinstance(m, ToolResult) else m for m in group)
    return fitted


def _within(result: ToolResult, tokens: int) -> ToolResult:
    text = text_of(result.content)
    if len(text) < tokens // 2 or (size := text_size(text).tokens()) <= tokens:
        return result
    images = (part for part in result.content if isinstance(part, Image))
    return replace(result, content=(Text(_ends(text, len(text) * tokens // size)), *images))


def _cut(result: ToolResult) -> ToolResult:
    notes = (note_for(part).text for part in result.content if isinstance(part, Image))
    return replace(result, content=(Text("\n".join([_ends(text_of(result.content), _KEPT_CHARS), *notes])),))


def _ends(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    mark = f"[... {len(text) - chars:,} characters of this result were cut to save room ...]"
    return f"{text[: chars // 2]}\n{mark}\n{text[len(text) - (chars - chars // 2) :]}"


def _mark(result: ToolResult) -> str:
    # Some servers number their calls from zero in every reply, so the id alone is not enough.
    return f"{result.call_id}:{len(text_of(result.content))}"


def _prunable(result: ToolResult, settings: ContextPruning) -> bool:
    def listed(patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(result.name.lower(), pattern.lower()) for pattern in patterns)

    large = any(isinstance(part, Image) or len(part.text) > _LONG_CHARS for part in result.content)
    return large and listed(settings.tools.allow or ("*",)) and not listed(settings.tools.deny)
