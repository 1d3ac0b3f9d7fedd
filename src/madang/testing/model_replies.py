"""A scripted reply, and how each wire spells it."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from madang.core.codec import Json
from madang.core.messages import ToolCall, Usage
from madang.testing.model_requests import ANTHROPIC, RecordedRequest
from madang.testing.model_rules import signature

_MAX_DELTAS = 8
_ANTHROPIC_STOPS = {"end": "end_turn", "length": "max_tokens"}
_OPENAI_STOPS = {"end": "stop", "tool_use": "tool_calls", "refusal": "content_filter"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True, slots=True)
class Reply:
    """What the fake model is to answer."""

    text: str = ""  # with an error status, the error's message
    # (name, arguments), or a ToolCall to choose the id. Arguments given as a string are sent as they are.
    calls: Sequence[tuple[str, Json | str] | ToolCall] = ()
    thinking: str = ""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    # The whole body in place of a well-formed one: text, a JSON object, a list of stream events, or a byte stream.
    raw: str | bytes | Json | list[Json] | AsyncIterable[bytes] | None = None
    cut_after: int | None = None  # drop the connection after this many stream events
    hold: asyncio.Event | None = None  # stream the content, then wait for this before ending the reply
    usage: Usage | None = None
    stop: str | None = None  # `length` or `refusal`


def error_body(wire: str, status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    if wire == ANTHROPIC:
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": {"type": kind, "message": message, "param": None, "code": None}}


def server_sent(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _pieces(text: str) -> list[str]:
    size = max(4, len(text) // _MAX_DELTAS + 1)
    return [text[start : start + size] for start in range(0, len(text), size)]


class _Answer:
    def __init__(self, request: RecordedRequest, reply: Reply) -> None:
        self.request = request
        self.reply = reply
        self.calls = [self._call(call, index) for index, call in enumerate(reply.calls)]
        self.stop = reply.stop or ("tool_use" if self.calls else "end")
        self.usage = reply.usage or Usage(request.tokens, len(reply.text.encode(errors="replace")) // 4 + 1)

    def _call(self, call: tuple[str, Json | str] | ToolCall, index: int) -> tuple[str, str, str]:
        if isinstance(call, ToolCall):
            return call.id, call.name, call.malformed or json.dumps(call.arguments)
        name, arguments = call
        call_id = f"call_{secrets.token_hex(8)}"
        if self.request.family == "kimi":
            call_id = f"functions.{name}:{len(self.request.calls) + index}"
        elif self.request.family == "mistral":
            call_id = call_id[-9:]
        return call_id, name, arguments if isinstance(arguments, str) else json.dumps(arguments)


class AnthropicAnswer(_Answer):
    """A reply in the form of Anthropic's Messages API."""

    def whole(self) -> Json:
        content: list[Json] = []
        if thinking := self.reply.thinking:
            content.append({"type": "thinking", "thinking": thinking, "signature": self._signature()})
        if self.reply.text:
            content.append({"type": "text", "text": self.reply.text})
        content += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in self.calls]
        return self._message(content, _ANTHROPIC_STOPS.get(self.stop, self.stop), self.usage.output)

    def content(self) -> Iterator[bytes]:
        yield server_sent({"type": "message_start", "message": self._message([], None, 1)})
        for index, (start, deltas) in enumerate(self._blocks()):
            yield server_sent({"type": "content_block_start", "index": index, "content_block": start})
            for delta in deltas:
                yield server_sent({"type": "content_block_delta", "index": index, "delta": delta})
            yield server_sent({"type": "content_block_stop", "index": index})

    def ending(self) -> Iterator[bytes]:
        delta = {"stop_reason": _ANTHROPIC_STOPS.get(self.stop, self.stop), "stop_sequence": None}
        yield server_sent({"type": "message_delta", "delta": delta, "usage": {"output_tokens": self.usage.output}})
        yield server_sent({"type": "message_stop"})

    def _signature(self) -> str:
        return signature(self.request.model, self.reply.thinking)

    def _blocks(self) -> Iterator[tuple[Json, list[Json]]]:
        if self.reply.thinking:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(self.reply.thinking)]
            deltas.append({"type": "signature_delta", "signature": self._signature()})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if self.reply.text:
            yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(self.reply.text)]
        for call_id, name, arguments in self.calls:
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(arguments)]
            yield {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas

    def _message(self, content: list[Json], stop: str | None, output: int) -> Json:
        usage = {
            "input_tokens": self.usage.input,
            "output_tokens": output,
            "cache_read_input_tokens": self.usage.cache_read,
            "cache_creation_input_tokens": self.usage.cache_write,
        }
        head = {"id": f"msg_{secrets.token_hex(8)}", "type": "message", "role": "assistant"}
        ending = {"stop_reason": stop, "stop_sequence": None, "usage": usage}
        return {**head, "model": self.request.model, "content": content, **ending}


class OpenAIAnswer(_Answer):
    """A reply in the form of OpenAI's Chat Completions API."""

    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": self.reply.text or None}
        if self.reply.thinking:
            message |= self._thought(self.reply.thinking)
        if self.calls:
            message["tool_calls"] = [self._function(*call) for call in self.calls]
        choice = {"index": 0, "message": message, "finish_reason": _OPENAI_STOPS.get(self.stop, self.stop)}
        return self._envelope("chat.completion", choices=[choice], usage=self._usage())

    def content(self) -> Iterator[bytes]:
        yield self._chunk({"role": "assistant", "content": ""})
        yield from (self._chunk(self._thought(piece)) for piece in _pieces(self.reply.thinking))
        yield from (self._chunk({"content": piece}) for piece in _pieces(self.reply.text))
        for index, (call_id, name, arguments) in enumerate(self.calls):
            yield self._chunk({"tool_calls": [{"index": index, **self._function(call_id, name, "")}]})
            for piece in _pieces(arguments):
                yield self._chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})

    def ending(self) -> Iterator[bytes]:
        if self.calls and self.request.family == "openrouter-gemini":
            call_id, name, _ = self.calls[0]
            detail = {"type": "reasoning.encrypted", "id": call_id, "data": signature(self.request.model, name)}
            yield self._chunk({"reasoning_details": [{**detail, "format": "google-gemini-v1", "index": 0}]})
        yield self._chunk({}, _OPENAI_STOPS.get(self.stop, self.stop))
        if (self.request.body.get("stream_options") or {}).get("include_usage"):
            yield server_sent(self._envelope("chat.completion.chunk", choices=[], usage=self._usage()))
        yield b"data: [DONE]\n\n"

    def _thought(self, text: str) -> Json:
        match self.request.family:
            case "mistral":
                return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
            case "groq" | "solar" | "openrouter-gemini":
                return {"reasoning": text}
            case "hyperclova":
                return {"thinking_content": text}
            case "gemini" | "openai":
                return {}
        return {"reasoning_content": text}

    def _function(self, call_id: str, name: str, arguments: str) -> Json:
        call: Json = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        if self.request.family == "gemini" and call_id == self.calls[0][0]:
            call["extra_content"] = {"google": {"thought_signature": signature(self.request.model, name)}}
        return call

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return server_sent(self._envelope("chat.completion.chunk", choices=[choice]))

    def _envelope(self, kind: str, **fields: Any) -> Json:
        return {"id": "chatcmpl-fake", "object": kind, "created": 1, "model": self.request.model, **fields}

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self.usage.prompt,
            "completion_tokens": self.usage.output,
            "total_tokens": self.usage.total,
            "prompt_tokens_details": {"cached_tokens": self.usage.cache_read},
        }
