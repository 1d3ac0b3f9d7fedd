"""A reply as it streams in. Whatever a model sends, the finished message can be stored and sent back."""

import json
import math
import re
import secrets
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from madang.core.codec import Json, storable
from madang.core.events import Emit, ThinkingDelta
from madang.core.messages import AssistantMessage, Block, Opaque, StopReason, Text, Thinking, ToolCall, Usage
from madang.core.models import ModelRequest
from madang.core.tokens import CAUTIOUS, prompt_size, text_size
from madang.models.history import VALID_ID, tool_name
from madang.models.markup import MarkupSplitter
from madang.models.streamed_text import StreamedText
from madang.models.text_calls import TextCalls

_CHARS_PER_TOKEN_AT_MOST = 8
_MIN_CHARS = 16_000
_MAX_PARTS = 256
_MAX_DEPTH = 48
_MAX_MALFORMED_CHARS = 2000
_MAX_TOKEN_COUNT = 10**9
_FENCE = re.compile(r"\A```(?:json)?|```\Z")


class OverrunError(Exception):
    """The model went on far beyond the length that it was allowed."""


@dataclass(slots=True)
class DraftPart:
    """One block of a streaming reply."""

    kind: str  # text, thinking, call or opaque
    pieces: list[str] = field(default_factory=list)
    id: str = ""
    name: str = ""  # a call's tool, or an opaque block's wire
    signature: str = ""
    data: Json = field(default_factory=dict)
    held: str = ""  # half of a surrogate pair, not shown until its other half comes
    stream: StreamedText | None = None  # of a text


class Draft:
    """Parts are named by keys of the wire's choosing, and keep the order in which they began."""

    def __init__(self, request: ModelRequest, emit: Emit, affordable: int | None = None) -> None:
        """`affordable` is the output that a spending cap still covers. Some servers ignore `max_tokens`."""
        self.stop: StopReason = "end"
        self.parts: dict[Hashable, DraftPart] = {}
        self.accepted = False  # the provider has taken the request on
        self.whole = False  # the stream was read to its end, where the counts are
        self.cost_usd: float | None = None  # when the provider itself reports it
        self.scale = CAUTIOUS  # for what the server does not count
        self.thinks_first = False  # whether the model's last reply began as reasoning with no opening tag
        self._request = request
        self._text_calls = TextCalls(request)
        self._emit = emit
        self._tokens: dict[str, int] = {}
        self._left_out = ""
        self._affordable = affordable
        self._streamed = 0.0
        # Some servers do not count thinking against the limit, so it has room of its own.
        room = max(_MIN_CHARS, (request.max_tokens or 0) * _CHARS_PER_TOKEN_AT_MOST)
        self._room = {"answer": room, "thinking": 4 * room}

    def part(self, key: Hashable, kind: str) -> DraftPart:
        if key not in self.parts:
            if len(self.parts) >= _MAX_PARTS:
                raise OverrunError
            self.parts[key] = DraftPart(kind)
        return self.parts[key]

    def add(self, key: Hashable, kind: str, piece: str) -> None:
        """More of a part's text, or of a call's JSON arguments."""
        if not isinstance(piece, str):
            raise TypeError(f"expected text, got {piece!r:.80}")
        part = self.part(key, kind)
        account = "answer" if part.kind in ("text", "call") else "thinking"
        kept = piece[: self._room[account]]
        self._room[account] -= len(kept)
        self._left_out = piece[len(kept) :]
        part.pieces.append(kept)
        if part.kind in ("text", "thinking"):
            self._show(part, kept)
        if len(kept) < len(piece):
            raise OverrunError
        if self._affordable and part.kind != "scratch":
            self._streamed += self.scale.exact(text_size(kept))
            if self._streamed > self._affordable:
                raise OverrunError

    def count(self, **tokens: object) -> None:
        """Note token counts, named as in Usage. What is not a plausible count is ignored."""
        for name, value in tokens.items():
            if isinstance(value, int | float) and 0 < value < _MAX_TOKEN_COUNT:
                self._tokens[name] = int(value)

    @property
    def begun(self) -> bool:
        return bool(self.parts or self._tokens)

    def usage(self) -> Usage:
        """What the server did not report is estimated, so that every call is counted."""
        tokens = dict(self._tokens)
        if not tokens.keys() - {"output"}:
            tokens["input"] = self.scale.tokens(prompt_size(self._request))
        if not (self.whole and "output" in tokens):
            tokens["output"] = max(tokens.get("output", 0), self._written())
        estimated = sum(tokens.values()) - sum(self._tokens.values())
        return Usage(**tokens, cost_usd=self.cost_usd, estimated=estimated)

    def _written(self) -> int:
        # A wire's scratch part holds the arguments of calls that have no part yet.
        copy = "scratch" if any(part.kind == "call" for part in self.parts.values()) else None
        pieces = (piece for part in self.parts.values() if part.kind != copy for piece in part.pieces)
        tokens = math.ceil(self.scale.exact(text_size("".join(pieces) + self._left_out)))
        if self.whole and self.stop == "length":  # the server kept to the limit, by its own count
            return min(tokens, self._request.max_tokens or tokens)
        return tokens

    def finish(self, model: str) -> AssistantMessage:
        parts = self._without_markup()
        calling = any(part.kind == "call" for part in parts)
        taken = self._earlier_ids() if calling else set()
        blocks = tuple(block for part in parts if (block := self._block(part, taken)))
        stop = self.stop
        if stop in ("end", "tool_use"):
            stop = "tool_use" if calling else "end"
        return AssistantMessage(blocks, model, stop)

    def _without_markup(self) -> list[DraftPart]:
        """The parts, with each text's reasoning and calls as parts of their own."""
        called = {part.name for part in self.parts.values() if part.kind == "call"}
        parts: list[DraftPart] = []
        written: list[DraftPart] = []
        self.thinks_first = False
        for part in self.parts.values():
            if not part.stream:
                parts.append(part)
                continue
            part.stream.feed(_clean(part.held))
            part.stream.close(must_answer=not called and self.stop != "length")
            split = part.stream.split
            self.thinks_first |= split.unopened
            parts += [DraftPart("thinking", split.thought), DraftPart("text", split.answer)]
            # Some servers parse a call and also leave it in the text.
            written += [DraftPart("call", [text], name=name) for name, text in split.calls if name not in called]
        return [*parts, *written]

    def _show(self, part: DraftPart, piece: str) -> None:
        piece = part.held + piece
        part.held = ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            part.held = piece[-1]
            piece = piece[:-1]
        if part.kind == "text":
            if not part.stream:
                waits = self.thinks_first and all(other.kind != "thinking" for other in self.parts.values())
                part.stream = StreamedText(MarkupSplitter(self._text_calls.read, thinks_first=waits), self._emit)
            part.stream.feed(_clean(piece))
        elif piece:
            self._emit(ThinkingDelta(_clean(piece)))

    def _earlier_ids(self) -> set[str]:
        replies = (message for message in self._request.messages if isinstance(message, AssistantMessage))
        return {call.id for reply in replies for call in reply.calls}

    def _block(self, part: DraftPart, taken: set[str]) -> Block | None:
        text = _clean("".join(part.pieces))
        match part.kind:
            case "text" if text.strip():
                return Text(text)
            case "thinking" if text.strip() or part.signature:
                return Thinking(text, _clean(part.signature))
            case "call" if self.stop != "refusal":
                return self._call(part, text.strip(), taken)
            case "opaque" if (data := json_object(json.dumps(part.data))) is not None:
                return Opaque(part.name, data)
        return None

    def _call(self, part: DraftPart, text: str, taken: set[str]) -> ToolCall:
        call_id = part.id if VALID_ID.fullmatch(part.id) and part.id not in taken else f"call_{secrets.token_hex(12)}"
        taken.add(call_id)
        name = tool_name(part.name)
        if text in ("", "null") and self.stop != "length":
            return ToolCall(call_id, name)
        if (arguments := json_object(text)) is not None:
            return ToolCall(call_id, name, arguments)
        return ToolCall(call_id, name, malformed=text[:_MAX_MALFORMED_CHARS] or "(cut off)")


def json_object(text: str) -> Json | None:
    """The object that the text spells, forgiving a code fence, raw line breaks and one extra layer of quoting."""
    try:
        value = json.loads(_FENCE.sub("", text), strict=False)
        if isinstance(value, str):
            value = json.loads(value, strict=False)
        if not isinstance(value, dict) or _too_deep(value):
            return None
        # The round trip refuses NaN and infinity, and replaces lone surrogates.
        plain: Json = json.loads(storable(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        return None
    return plain


def _too_deep(value: Any, depth: int = 0) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > _MAX_DEPTH or any(_too_deep(child, depth + 1) for child in children)


def _clean(text: str) -> str:
    return storable(text).replace("\x00", "")
