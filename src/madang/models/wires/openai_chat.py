"""OpenAI's Chat Completions API, and the many servers that imitate it."""

import json
from collections.abc import Hashable
from typing import Any

from madang.core.codec import Json
from madang.core.messages import (
    AssistantMessage,
    Content,
    Image,
    Opaque,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
    text_of,
)
from madang.core.models import ModelRequest
from madang.models import failures, transport
from madang.models.draft import Draft, json_object
from madang.models.providers import OPENAI
from madang.models.wire import Call
from madang.models.wires.chat_repairs import repaired

_STOPS: dict[str, StopReason] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_ROLES = {UserMessage: "user", AssistantMessage: "assistant"}
_EFFORTS = {"adaptive": "medium", "ultra": "max"}
_MAX_COST_USD = 10_000
_REPLAYED = "reasoning_content"


async def wire(call: Call, request: ModelRequest, draft: Draft) -> None:
    reader = _Reader(call, draft)
    await transport.exchange(call, "/chat/completions", headers_of(call), body_of(call, request), draft, reader.read)
    if not reader.complete:
        raise failures.cut_short(call)


def headers_of(call: Call) -> dict[str, str]:
    return {"authorization": f"Bearer {call.key}"} if call.key else {}


def body_of(call: Call, request: ModelRequest) -> Json:
    quirks = call.quirks
    body: Json = {"model": call.model.id, "stream": True}
    if "no_stream_options" not in quirks:
        body["stream_options"] = {"include_usage": True}
    body["max_completion_tokens" if "max_completion_tokens" in quirks else "max_tokens"] = request.max_tokens
    if call.temperature is not None:
        body["temperature"] = call.temperature
    if "template_thinking" in quirks:  # llama.cpp leaves thinking to the model's chat template
        body["chat_template_kwargs"] = {"enable_thinking": request.thinking != "off"}
    elif "effort_none" in quirks and request.tools:
        body["reasoning_effort"] = "none"
    elif request.thinking != "off":
        effort = _EFFORTS.get(request.thinking, request.thinking)
        body |= {"reasoning": {"effort": effort}} if "openrouter" in quirks else {"reasoning_effort": effort}
    if request.tools:
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": {"type": "object", **tool.parameters}}
            for tool in request.tools
        )
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    body["messages"] = repaired(_messages(request, quirks), quirks)
    if "openrouter" in quirks and "no_cache" not in quirks and call.profile.family == "claude":
        _mark_for_cache(body["messages"])
    return body


def _messages(request: ModelRequest, quirks: frozenset[str]) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
    shown: Content = ()  # a tool message cannot hold an image, so they follow the last result as the user's
    for message in request.messages:
        content = message.content
        role = _ROLES.get(type(message))
        follows = role and messages and not shown and messages[-1]["role"] != role
        if follows and len(content) == 1 and type(content[0]) is Text:  # most of any history
            messages.append({"role": role, "content": content[0].text})
            continue
        if isinstance(message, ToolResult):
            text = _plain(message.content) or "(See the image below.)"
            text = f"Error: {text}" if message.is_error and not text.startswith("Error") else text
            messages.append({"role": "tool", "tool_call_id": message.call_id, "content": text})
            if images := [part for part in message.content if isinstance(part, Image)]:
                shown += (Text(f"[Returned by the tool {message.name}]"), *images)
            continue
        if shown:
            _add_user(messages, shown)
            shown = ()
        if isinstance(message, AssistantMessage):
            messages.append(_assistant(message, quirks))
        else:
            _add_user(messages, message.content)
    if shown:
        _add_user(messages, shown)
    return messages


def _plain(content: Content) -> str:
    return content[0].text if len(content) == 1 and isinstance(content[0], Text) else text_of(content)


def _add_user(messages: list[Json], content: Content) -> None:
    """Text alone goes as a string and neighbours are joined, as many chat templates take nothing else."""
    new = [_part(part) for part in content] if Image in map(type, content) else _plain(content)
    if not messages or messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": new})
        return
    old = messages[-1]["content"]
    both_text = isinstance(old, str) and isinstance(new, str)
    messages[-1]["content"] = f"{old}\n\n{new}" if both_text else _parts(old) + _parts(new)


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.data}"}}


def _parts(content: str | list[Json]) -> list[Json]:
    return [_part(Text(content))] if isinstance(content, str) else content


def _assistant(message: AssistantMessage, quirks: frozenset[str]) -> Json:
    if len(message.content) == 1 and isinstance(message.content[0], Text):
        return {"role": "assistant", "content": message.content[0].text}
    sent: Json = {"role": "assistant", "content": text_of(message.content) or None}
    calls = [_function(call) for call in message.calls]
    if calls:
        sent["tool_calls"] = calls
    for block in message.content:
        if isinstance(block, Thinking):
            # A server that sent the field is taken to want it back beside the calls that it led to.
            if "reasoning_content" in quirks or (block.signature == _REPLAYED and calls):
                sent[_REPLAYED] = sent.get(_REPLAYED, "") + block.text
        elif isinstance(block, Opaque) and block.wire == OPENAI:
            if "detail" in block.data:
                sent.setdefault("reasoning_details", []).append(block.data["detail"])
            elif block.data["call"] < len(calls):
                calls[block.data["call"]]["extra_content"] = block.data["extra_content"]
    return sent


def _function(call: ToolCall) -> Json:
    arguments = transport.encode(call.arguments).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _mark_for_cache(messages: list[Json]) -> None:
    for message in (messages[0], messages[-1]):
        message["content"] = _parts(message["content"])
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}


class _Reader:
    def __init__(self, call: Call, draft: Draft) -> None:
        self.complete = False
        self._call = call
        self._draft = draft
        self._calls = 0
        self._positions: dict[Hashable, int] = {}  # the server's index of a call, to its place among the calls

    def read(self, event: Json) -> bool:
        if event is transport.DONE:
            self.complete = True
            return True
        if error := event.get("error") or (event.get("object") == "error" and event):
            raise failures.from_event(self._call, error)
        if usage := event.get("usage"):
            self._count(usage)
        for choice in (event.get("choices") or [])[:1]:
            reason = choice.get("finish_reason")
            if reason == "error":
                raise failures.from_event(self._call, choice.get("error") or "the reply ended with an error")
            whole = None if choice.get("delta") or self._draft.parts else choice.get("message")
            self._delta(whole or choice.get("delta") or {}, whole=bool(whole))
            if reason or whole:
                self.complete = True
                self._draft.stop = _STOPS.get(reason, self._draft.stop)
        return False

    def _delta(self, delta: Json, *, whole: bool) -> None:
        if thought := delta.get(_REPLAYED) or delta.get("reasoning") or delta.get("thinking_content"):
            self._draft.add("thinking", "thinking", thought)
            self._draft.parts["thinking"].signature = _REPLAYED if delta.get(_REPLAYED) else ""
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part.get("text") or "" for part in content)
        if content:
            self._draft.add("text", "text", content)
        if refusal := delta.get("refusal"):
            self._draft.add("text", "text", refusal)
            self._draft.stop = "refusal"
        for item in delta.get("tool_calls") or ():
            self._tool_call(item, whole=whole)

    def _tool_call(self, item: Json, *, whole: bool) -> None:
        function = item.get("function") or {}
        call_id = str(item.get("id") or "")
        name = str(function.get("name") or "")
        arguments = function.get("arguments")
        index = item.get("index")
        if whole or index not in self._positions or self._is_another(self._positions[index], call_id, name, arguments):
            self._positions[index] = self._calls
            self._calls += 1
        position = self._positions[index]
        part = self._draft.part(position, "call")
        part.id = part.id or call_id
        part.name = part.name or name
        if arguments is not None:
            self._draft.add(position, "call", arguments if isinstance(arguments, str) else json.dumps(arguments))
        if extra := item.get("extra_content"):  # Gemini's thought signature
            opaque = self._draft.part(("extra", position), "opaque")
            opaque.name = OPENAI
            opaque.data = {"call": position, "extra_content": extra}

    def _is_another(self, position: int, call_id: str, name: str, arguments: Any) -> bool:
        """Some servers give every call the same index, or none; others repeat the name in each piece of one call."""
        part = self._draft.parts[position]
        if not name or not part.name:
            return False
        if name != part.name or (call_id and part.id and call_id != part.id):
            return True
        return bool(arguments) and json_object("".join(part.pieces)) is not None

    def _detail(self, detail: Json) -> None:
        """OpenRouter's signed reasoning comes in pieces, and must go back whole."""
        encrypted = detail.get("data") and len(self._draft.parts)
        part = self._draft.part(("detail", detail.get("type"), detail.get("index"), encrypted), "opaque")
        part.name = OPENAI
        joined = part.data.setdefault("detail", {})
        for field, value in detail.items():
            if field in ("text", "summary"):
                joined[field] = joined.get(field, "") + (value or "")
            elif value not in (None, ""):
                joined[field] = value

    def _count(self, usage: Json) -> None:
        details = usage.get("prompt_tokens_details") or {}
        read = _number(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
        written = _number(details.get("cache_write_tokens"))
        prompt = _number(usage.get("prompt_tokens"))
        output = _number(usage.get("completion_tokens"))
        # Gemini and xAI leave thinking out of the completion count, but bill it and put it in the total.
        output = max(output, _number(usage.get("total_tokens")) - prompt) if prompt else output
        self._draft.count(input=prompt - read - written, output=output, cache_read=read, cache_write=written)
        if "openrouter" in self._call.quirks and 0 < (cost := _number(usage.get("cost"))) < _MAX_COST_USD:
            upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
            self._draft.cost_usd = cost + _number(upstream)


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and 0 < value < 10**9 else 0
