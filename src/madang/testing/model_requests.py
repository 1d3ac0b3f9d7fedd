"""A request that the fake model server received, read the same way whichever wire carried it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from madang.core.codec import Json

ANTHROPIC = "anthropic-messages"
OPENAI = "openai-completions"


@dataclass(frozen=True, slots=True)
class _Turn:
    role: str
    text: str
    calls: list[tuple[str, Any]] = field(default_factory=list)


def blocks_of(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content: Any) -> str:
    return "\n".join(block["text"] for block in blocks_of(content) if block["type"] == "text")


def _anthropic_turns(message: Json) -> list[_Turn]:
    blocks = blocks_of(message["content"])
    turns = [_Turn("tool", _text(block.get("content"))) for block in blocks if block["type"] == "tool_result"]
    if len(turns) < len(blocks) or not blocks:
        calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        turns.append(_Turn(message["role"], _text(blocks), calls))
    return turns


def _openai_turns(message: Json) -> list[_Turn]:
    if message["role"] in ("system", "developer"):
        return []
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return [_Turn(message["role"], _text(message.get("content")), calls)]


@dataclass
class RecordedRequest:
    """One request that the fake model received."""

    wire: str
    headers: Mapping[str, str]
    body: Json
    rejected: str | None = None  # why the server refused it, if it did
    family: str | None = None  # the provider that the server stood in for

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def key(self) -> str:
        """The API key, from whichever header carried it."""
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @cached_property
    def system(self) -> str:
        if self.wire == ANTHROPIC:
            return _text(self.body.get("system"))
        return "\n".join(_text(m["content"]) for m in self.body["messages"] if m["role"] in ("system", "developer"))

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools") or ()]

    @property
    def messages(self) -> list[tuple[str, str]]:
        """(role, text) without the system prompt. Each tool result is one entry with the role `tool`."""
        return [(turn.role, turn.text) for turn in self._turns]

    @property
    def text(self) -> str:
        """Everything that the model can read: prompt, tool definitions, messages and the arguments of calls."""
        parts = [self.system, json.dumps(self.body.get("tools") or "", ensure_ascii=False)]
        for turn in self._turns:
            parts += [turn.text, *(json.dumps(call, ensure_ascii=False) for call in turn.calls)]
        return "\n".join(parts)

    @property
    def asked(self) -> str:
        """What the user said since the last finished reply."""
        return "\n".join(turn.text for turn in self._pending if turn.role == "user")

    @property
    def calls(self) -> list[tuple[str, Any]]:
        """(name, arguments) of every tool call in the history."""
        return [call for turn in self._turns for call in turn.calls]

    @property
    def calls_made(self) -> int:
        """How many tools were called since the last finished reply."""
        return sum(len(turn.calls) for turn in self._pending)

    @property
    def tool_results(self) -> list[str]:
        """The text of every tool result in the history, oldest first."""
        return [turn.text for turn in self._turns if turn.role == "tool"]

    @cached_property
    def images(self) -> list[str]:
        """The base64 data of every image, those in tool results too."""
        blocks = [block for message in self.body["messages"] for block in blocks_of(message.get("content"))]
        blocks = [part for b in blocks for part in (blocks_of(b.get("content")) if b["type"] == "tool_result" else [b])]
        return [
            block["source"].get("data", "") if block["type"] == "image" else block["image_url"]["url"].split(",")[-1]
            for block in blocks
            if block["type"] in ("image", "image_url")
        ]

    @cached_property
    def tokens(self) -> int:
        """The server's count for the prompt: a token for every four bytes of text."""
        return len(self.text.encode()) // 4 + 1

    @cached_property
    def _turns(self) -> list[_Turn]:
        read = _anthropic_turns if self.wire == ANTHROPIC else _openai_turns
        return [turn for message in self.body["messages"] for turn in read(message)]

    @property
    def _pending(self) -> list[_Turn]:
        finished = [i for i, turn in enumerate(self._turns) if turn.role == "assistant" and not turn.calls]
        return self._turns[finished[-1] + 1 :] if finished else self._turns
