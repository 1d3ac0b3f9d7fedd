"""`madang models check`: tries on the real provider each thing that a turn needs. It sends no conversation."""

import base64
import io
import platform
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal
from urllib.parse import urlsplit

from madang import __version__
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.core.events import Notice, Retrying, TextDelta, Update
from madang.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolResult,
    Usage,
    UserMessage,
    text_of,
)
from madang.core.models import ModelError, ModelInfo, ModelRequest, RequestMeter, ThinkingLevel, ToolSpec
from madang.models.endpoints import Endpoint
from madang.models.pool import ModelPool
from madang.models.windows import SMALLEST_WINDOW

STEPS = ("streaming", "tools", "image", "thinking", "window")
USUAL_WINDOW_TOKENS = 32_000
_REPLY_TOKENS = 2048  # room for a model that thinks whether asked to or not
_SHORT_PROMPT_TOKENS = 500
_FILLER = "The sun is up and the dog is in the yard. "
_FILLER_TOKENS = 12
_WORDS = ("walnut", "lantern", "otter", "meadow", "violin", "pepper", "harbour", "comet")
_COLOURS = ("red", "green", "blue", "yellow")
_DOOR = {"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]}
_TOOL = ToolSpec("door_word", "Looks up the word that opens a door.", _DOOR)
# What a provider says of other failures can name the account.
_QUOTABLE = ("request", "overflow", "malformed", "not_found")

Verdict = tuple[Literal["ok", "limited", "failed"], str]


class ModelCheck:
    """The check of one model. `endpoint` is None for a model that the gateway runs itself, or leaves to a backend."""

    def __init__(
        self,
        pool: ModelPool,
        agent: str,
        model: ModelInfo,
        *,
        endpoint: Endpoint | None,
        meter: RequestMeter,
        window_tokens: int | None,
    ) -> None:
        self._pool = pool
        self._agent = agent
        self._model = model
        self._endpoint = endpoint
        self._meter = meter
        self._events: list[Update] = []
        self._used = Usage()
        self._learned = pool.windows.learned(endpoint, model.id) if endpoint else None
        self._stated = pool.windows.stated(endpoint, model.id) if endpoint else model.context_window
        wanted = window_tokens or max(USUAL_WINDOW_TOKENS, 2 * (self._learned or 0))
        self._long_prompt = min(wanted, self._stated * 3 // 4)

    async def plan(self, steps: Sequence[str]) -> Json:
        """What is known of the model, and the most that those steps should cost. No model is called."""
        model = self._model
        facts: Json = {"model": str(model), "backend": model.backend, "steps": [], "tokens": 0, "usd": 0}
        if model.backend != "native":
            return facts
        # A tool takes a second call, and so does a long prompt that seems to have been cut.
        calls = len(steps) + ("tools" in steps)
        prompt = calls * _SHORT_PROMPT_TOKENS + (2 * self._long_prompt if "window" in steps else 0)
        most = Usage(prompt, calls * min(_REPLY_TOKENS, model.max_tokens))
        price = await self._pool.price(model)
        facts |= {"steps": list(steps), "tokens": most.total, "usd": price.of(most) if price else None}
        if endpoint := self._endpoint:
            usual = endpoint.base_url == endpoint.known.base_url
            facts["api"] = self._pool.windows.api(endpoint, model.id)
            facts["server"] = self._pool.windows.facts(endpoint, model.id).product or None
            facts["address"] = "loopback" if endpoint.on_loopback else "the provider's own" if usual else "custom"
        return facts | {"contextWindow": model.context_window, "maxTokens": model.max_tokens}

    async def run(self, step: str) -> Json:
        tries: dict[str, Callable[[], Awaitable[Verdict]]] = {
            "streaming": self._streaming,
            "tools": self._tools,
            "image": self._image,
            "thinking": self._thinking,
            "window": self._window,
        }
        began = time.monotonic()
        details = []
        try:
            status, said = await tries[step]()
        except MadangError as error:
            status, said = "failed", str(error)
            if isinstance(error, ModelError) and error.kind in _QUOTABLE and error.detail:
                details.append(error.detail[:500])
        notes = [e.text if isinstance(e, Notice) else f"Tried again: {e.reason}" for e in self._remarks()]
        return {
            "step": step,
            "status": status,
            "message": self._without_host(said),
            "notes": [self._without_host(note) for note in (*notes, *details)],
            "seconds": round(time.monotonic() - began, 1),
            "usage": self._used.to_json(),
        }

    def _remarks(self) -> list[Notice | Retrying]:
        return [event for event in self._events if isinstance(event, Notice | Retrying)]

    def _without_host(self, text: str) -> str:
        """A company's own address does not belong in a public report."""
        endpoint = self._endpoint
        if not endpoint or endpoint.on_loopback or endpoint.base_url == endpoint.known.base_url:
            return text
        host = urlsplit(endpoint.base_url).hostname
        return text.replace(host, "[host]") if host else text

    async def _ask(
        self, *messages: Message, tools: Sequence[ToolSpec] = (), thinking: ThinkingLevel = "off"
    ) -> AssistantMessage:
        request = ModelRequest("Answer briefly.", messages, tools, thinking, _REPLY_TOKENS)
        emit = self._events.append
        reply = await self._pool.reply(self._agent, self._model, request, emit, meter=self._meter)
        self._used += reply.usage
        return reply

    async def _streaming(self) -> Verdict:
        reply = await self._ask(_user("Count from 1 to 40, with commas."))
        pieces = sum(isinstance(event, TextDelta) for event in self._events)
        if not text_of(reply.content).strip():
            return "failed", "The answer had no text."
        if pieces < 2:
            return "limited", "The answer came in one piece, so a chat will show no reply as it grows."
        return "ok", f"The answer came in {pieces} pieces."

    async def _tools(self) -> Verdict:
        word = secrets.choice(_WORDS)
        asked = _user("Use the tool to look up the word for the garden door, then tell me the word.")
        first = await self._ask(asked, tools=[_TOOL], thinking="low")  # providers are strictest when both are on
        if not first.calls:
            return "failed", f"It called no tool. {_quoted(first)}"
        if any(call.name != _TOOL.name or "door" not in call.arguments for call in first.calls):
            return "failed", "It called the tool with the wrong name or arguments."
        results = [ToolResult(call.id, call.name, (Text(word),)) for call in first.calls]
        second = await self._ask(asked, first, *results, tools=[_TOOL], thinking="low")
        if not _says(second, word):
            return "failed", f"It called the tool, but did not use the result. {_quoted(second)}"
        return "ok", "It called the tool and used the result."

    async def _image(self) -> Verdict:
        if not self._endpoint or "no_images" in (await self._pool.prepared(self._agent, self._model)).quirks:
            return "limited", "It takes no images, and is only told that one was sent."
        colour = secrets.choice(_COLOURS)
        reply = await self._ask(UserMessage((Text("Name the colour of this image, in English."), _picture(colour))))
        if _says(reply, colour):
            return "ok", "It named the colour of a picture."
        if any(isinstance(remark, Notice) for remark in self._remarks()):
            return "limited", "It refused the image."
        fix = 'If it cannot see, give its row `input: ["text"]`.'
        return "failed", f"It did not name the colour of a {colour} picture. {fix} {_quoted(reply)}"

    async def _thinking(self) -> Verdict:
        reply = await self._ask(_user("How many primes lie between 100 and 150?"), thinking="medium")
        if any(isinstance(block, Thinking | Opaque) for block in reply.content):
            return "ok", "It thought before it answered."
        return "limited", "No thinking came back. The model has none, or keeps it to itself."

    async def _window(self) -> Verdict:
        """A window that was learned is tried afresh, and kept unless this shows another."""
        endpoint = self._endpoint
        windows = self._pool.windows
        if not endpoint or not self._learned or self._long_prompt <= self._learned:
            return await self._long_verdict()
        await windows.learn(endpoint, self._model.id, None)
        status = "failed"
        try:
            verdict = await self._long_verdict()
            status = verdict[0]
            return verdict
        finally:
            if status == "failed" and not windows.learned(endpoint, self._model.id):
                await windows.learn(endpoint, self._model.id, self._learned)

    async def _long_verdict(self) -> Verdict:
        first, second = secrets.SystemRandom().sample(_WORDS, 2)
        lines = self._long_prompt // _FILLER_TOKENS // 2
        half = _FILLER * lines
        sent = 2 * lines * _FILLER_TOKENS
        # Servers cut either the beginning or the middle.
        text = f"The first key word is {first}. {half}The second key word is {second}. {half}\nWhat are the key words?"
        reply = await self._ask(_user(text))
        read = reply.usage.prompt
        if _says(reply, first) and _says(reply, second):
            return "ok", f"It read a prompt of {read:,} tokens whole. Its window is taken to be {self._stated:,}."
        if reply.usage.estimated:
            return "failed", f"It missed words in a prompt of about {sent:,} tokens, and gave no count of what it read."
        if read >= sent * 4 // 5:
            return "limited", f"The server read all {read:,} tokens, but the model missed words in them."
        if self._endpoint and read >= SMALLEST_WINDOW:
            await self._pool.windows.learn(self._endpoint, self._model.id, read)
        return (
            "failed",
            f"The server read only {read:,} of about {sent:,} tokens. Give the model a longer window there.",
        )


def versions() -> Json:
    return {"madang": __version__, "python": platform.python_version(), "system": platform.system()}


def _user(text: str) -> UserMessage:
    return UserMessage((Text(text),))


def _says(reply: AssistantMessage, word: str) -> bool:
    return word in text_of(reply.content).lower()


def _quoted(reply: AssistantMessage) -> str:
    return f"It said: {text_of(reply.content)[:100]!r}"


def _picture(colour: str) -> Image:
    from PIL.Image import new

    file = io.BytesIO()
    new("RGB", (256, 256), colour).save(file, "PNG")
    return Image(media_type="image/png", data=base64.b64encode(file.getvalue()).decode())
