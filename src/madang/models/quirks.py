"""How a server can differ from its wire's standard, and how its refusal says so.

A known family's quirks are in its profile. Any other server shows them by a refusal, and the request is then repaired
and made again. Otherwise one stale signature or unreadable image would fail every later turn of that session.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from madang.core.messages import Image, Message, Opaque, Thinking
from madang.core.models import ModelError, ModelRequest
from madang.models.history import UNSEEN_IMAGE
from madang.models.providers import ANTHROPIC, OPENAI
from madang.models.wire import Call


@dataclass(frozen=True, slots=True)
class Quirk:
    """One departure from a wire's standard, and the refusal that reveals it."""

    name: str
    refusal: str  # a pattern
    applies: Callable[[Call, ModelRequest], object]
    lasting: bool = True  # true of the model, not just of this request, so it is remembered
    notice: str = ""  # for a change that a person would notice


def _openai(call: Call, _: ModelRequest) -> bool:
    return call.api == OPENAI


def _responses(call: Call, _: ModelRequest) -> bool:
    return "responses" in call.api


def _thinks(_: Call, request: ModelRequest) -> bool:
    return request.thinking != "off"


def _parts_of(request: ModelRequest, kinds: tuple[type, ...]) -> list[Any]:
    return [part for message in request.messages for part in message.content if isinstance(part, kinds)]


def _has_images(_: Call, request: ModelRequest) -> bool:
    return bool(_parts_of(request, (Image,)))


def _replays(_: Call, request: ModelRequest) -> bool:
    return bool(_parts_of(request, (Thinking, Opaque)))


NO_TOOLS = "{model} cannot call tools, so it answers without them."
_MAX_REFUSED = 4096
_LEFT_OUT_BY: dict[str, tuple[type, ...]] = {"no_images": (Image,), "no_replay": (Thinking, Opaque)}
_EXTRA_FIELD = r"(reasoning|extra)_content"
_UNKNOWN = r"(unsupported|not (permitted|allowed|supported)|unknown (field|name|parameter)|unrecognized)"
_QUIRKS = (
    Quirk("no_extra_fields", rf"{_EXTRA_FIELD}.{{0,80}}{_UNKNOWN}|{_UNKNOWN}.{{0,80}}{_EXTRA_FIELD}", _openai),
    Quirk("reasoning_content", r"reasoning_content.{0,60}(missing|passed back)|missing.{0,9}reasoning_cont", _openai),
    Quirk("signed_calls", r"missing.{0,9}thought_signature", _openai),
    Quirk("acknowledge", r"role .{0,2}user.{0,2} after role .{0,2}tool", _openai),
    Quirk("short_ids", r"tool call id.{0,200}length of 9", _openai),
    Quirk("no_summary", r"reasoning\.summary", _responses),
    Quirk("no_include", r"encrypted content is not supported", _responses),
    Quirk(
        "no_replay",
        r"signature|thinking.{0,3} block|reasoning_details|content\.\d|encrypted.content|without its required",
        _replays,
        lasting=False,
    ),
    Quirk(
        "no_images",
        r"image|vision|multimodal",
        _has_images,
        lasting=False,
        notice="{model} could not take an image in this conversation, so it answers without the images.",
    ),
    Quirk("max_completion_tokens", r"use .?max_completion_tokens", _openai),
    Quirk("no_stream_options", r"stream_options", _openai),
    Quirk("no_temperature", r"temperature", lambda call, _: call.temperature is not None),
    Quirk("effort_none", r"reasoning_effort to .?none", _openai),
    Quirk(
        "no_thinking",
        r"thinking|reasoning|effort",
        _thinks,
        lasting=False,
        notice="{model} refused this thinking level, so it answers at its own default.",
    ),
    Quirk("no_cache", r"cache_control", lambda call, _: call.api == ANTHROPIC or "openrouter" in call.quirks),
    Quirk(
        "no_tools",
        r"does not support tools|support tool use|enable-auto-tool-choice",
        lambda _, request: request.tools,
        lasting=False,
        notice=NO_TOOLS,
    ),
)


def behind(error: ModelError, call: Call, request: ModelRequest) -> Quirk | None:
    """The quirk that explains a refusal and has not been tried yet."""
    # OpenRouter says 404 when no host takes images or tools, and llama.cpp says 500.
    unsupported = error.kind in ("not_found", "overloaded") and "support" in error.detail
    if error.kind != "request" and not unsupported:
        return None
    named = (quirk for quirk in _QUIRKS if re.search(quirk.refusal, error.detail, re.I))
    return next((quirk for quirk in named if quirk.name not in call.quirks and quirk.applies(call, request)), None)


class RefusedParts:
    """The images and signed blocks that a model would not take. Later ones in the same history are still sent."""

    def __init__(self) -> None:
        self._seen: LRUCache[int, None] = LRUCache(_MAX_REFUSED)

    def add(self, model: str, quirk: Quirk, request: ModelRequest) -> None:
        for part in _parts_of(request, _LEFT_OUT_BY.get(quirk.name, ())):
            self._seen[_fingerprint(model, part)] = None

    def remove_from(self, model: str, messages: Sequence[Message]) -> Sequence[Message]:
        return [self._without(model, message) for message in messages] if self._seen else messages

    def _without(self, model: str, message: Message) -> Message:
        kept: Any = ()
        for part in message.content:
            if not isinstance(part, (Image, Thinking, Opaque)) or _fingerprint(model, part) not in self._seen:
                kept += (part,)
            elif isinstance(part, Image):
                kept += (UNSEEN_IMAGE,)
        return message if kept == message.content else replace(message, content=kept)


def _fingerprint(model: str, part: Image | Thinking | Opaque) -> int:
    return hash((model, repr(part.data) if isinstance(part, Opaque) else part))
