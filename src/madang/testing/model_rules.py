"""What the real model APIs refuse with HTTP 400. Each check yields the faults that it finds."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from madang.core.codec import Json
from madang.testing.model_requests import ANTHROPIC, RecordedRequest, blocks_of

_ID = re.compile(r"[a-zA-Z0-9_-]+")
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_CACHE_MARKERS = 4
_MAX_OPENAI_ID = 40


def signature(model: str, thinking: str) -> str:
    """Like a real signature, it holds only for the same model and the same text."""
    return hashlib.sha256(f"{model}\n{thinking}".encode(errors="replace")).hexdigest()


def first_fault(request: RecordedRequest) -> str | None:
    body = request.body
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        if not body["model"] or not body["messages"]:
            return "model and at least one message are required"
        return next(_anthropic(body) if request.wire == ANTHROPIC else _openai(body, request.family), None)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return f"the request body is not valid: {error!r:.200}"


def _tools(tools: list[Json], schema_key: str) -> Iterator[str]:
    names = [tool["name"] for tool in tools]
    if len(set(names)) < len(names):
        yield "tools: Tool names must be unique"
    for tool in tools:
        if not _NAME.fullmatch(tool["name"]):
            yield f"tools: the name {tool['name']!r} should match {_NAME.pattern}"
        if tool.get("type", "custom") == "custom" and tool[schema_key].get("type") != "object":
            yield f"tools: {schema_key} of {tool['name']} must have the type 'object'"


def _anthropic(body: Json) -> Iterator[str]:
    thinking = body.get("thinking") or {}
    if body["max_tokens"] < 1:
        yield "max_tokens: must be at least 1"
    if thinking.get("type") == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        yield "thinking.budget_tokens: must be at least 1024 and less than max_tokens"
    tools = body.get("tools") or []
    system = blocks_of(body.get("system") or None)
    yield from _tools(tools, "input_schema")
    blocks = [*system, *(block for message in body["messages"] for block in blocks_of(message["content"]))]
    for block in blocks:
        yield from _anthropic_block(block, body["model"])
    if (markers := sum(bool(item.get("cache_control")) for item in (*tools, *blocks))) > _MAX_CACHE_MARKERS:
        yield f"A maximum of {_MAX_CACHE_MARKERS} blocks with cache_control may be provided. Found {markers}."
    yield from _anthropic_order(body["messages"])


def _anthropic_block(block: Json, model: str) -> Iterator[str]:
    match block["type"]:
        case "text" if not block["text"].strip():
            yield "messages: text content blocks must contain non-whitespace text"
        case "image" if block["source"]["type"] == "base64" and block["source"]["media_type"] not in _IMAGE_TYPES:
            yield f"messages: image.source.base64.media_type should be one of {_IMAGE_TYPES}"
        case "thinking" if block["signature"] != signature(model, block["thinking"]):
            yield "messages: Invalid `signature` in `thinking` block"
        case "thinking" | "redacted_thinking" if "cache_control" in block:
            yield "messages: cache_control cannot be set on this block"
        case "tool_use" if not _ID.fullmatch(block["id"]) or not block["name"]:
            yield f"messages: tool_use needs a name, and an id that matches {_ID.pattern}"
        case "tool_use" if not isinstance(block["input"], dict):
            yield "messages: tool_use.input should be a valid dictionary"
        case "tool_result" if block.get("is_error") and not block.get("content"):
            yield "messages: tool_result content cannot be empty if `is_error` is true"
        case "tool_result" if isinstance(block.get("content"), list):
            for inner in block["content"]:
                yield from _anthropic_block(inner, model)


def _anthropic_order(messages: list[Json]) -> Iterator[str]:
    seen: set[str] = set()
    awaited: list[str] = []
    for index, message in enumerate(messages):
        role = message["role"]
        blocks = blocks_of(message["content"])
        if role not in ("user", "assistant", "system") or not blocks:
            yield f"messages.{index}: every message needs a known role and non-empty content"
        if role == "system":
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                if role != "user" or block["tool_use_id"] not in awaited:
                    yield f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks"
                awaited.remove(block["tool_use_id"])
            elif awaited:
                yield f"messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after"
        for call_id in (block["id"] for block in blocks if block["type"] == "tool_use"):
            if call_id in seen:
                yield f"messages.{index}: `tool_use` ids must be unique"
            seen.add(call_id)
            awaited.append(call_id)
    if awaited:
        yield "messages: `tool_use` ids were found without `tool_result` blocks immediately after"
    if messages[-1]["role"] == "assistant":
        yield "This model does not support assistant message prefill. The conversation must end with a user message."


def _openai(body: Json, family: str | None) -> Iterator[str]:
    if body.get("tools") == []:
        yield "Invalid 'tools': empty array"
    if body.get("stream_options") and not body.get("stream"):
        yield "The 'stream_options' parameter is only allowed when 'stream' is enabled"
    yield from _tools([tool["function"] for tool in body.get("tools") or ()], "parameters")
    unanswered = "An assistant message with 'tool_calls' must be followed by tool messages for each 'tool_call_id'"
    awaited: list[str] = []
    for index, message in enumerate(body["messages"]):
        yield from (f"messages[{index}]: {fault}" for fault in _openai_message(message, family))
        if message["role"] == "tool":
            if message["tool_call_id"] not in awaited:
                yield f"messages[{index}]: a 'tool' message must answer a preceding message with 'tool_calls'"
            awaited.remove(message["tool_call_id"])
        elif awaited:
            yield unanswered
        else:
            awaited = [call["id"] for call in message.get("tool_calls") or ()]
    if awaited:
        yield unanswered


def _openai_message(message: Json, family: str | None) -> Iterator[str]:
    role = message["role"]
    content = message.get("content")
    calls = message.get("tool_calls")
    if role not in ("system", "developer", "user", "assistant", "tool"):
        yield f"unknown role {role!r}"
    if calls == [] or content == [] or (content is None and not calls):
        yield "content or tool_calls must hold something"
    if role != "user" and any(part["type"] != "text" for part in blocks_of(content)):
        yield "images are only allowed in messages with the role 'user'"
    ids = [call["id"] for call in calls or ()]
    too_long = family != "kimi" and any(len(call_id) > _MAX_OPENAI_ID for call_id in ids)  # Kimi's hold a tool's name
    if len(set(ids)) < len(ids) or not all(ids) or too_long:
        yield f"tool call ids must be distinct, and from 1 to {_MAX_OPENAI_ID} characters long"
    for call in calls or ():
        arguments: Any = json.loads(call["function"]["arguments"])
        if not _NAME.fullmatch(call["function"]["name"]) or not isinstance(arguments, dict):
            yield f"a tool call needs a name that matches {_NAME.pattern}, and an object of arguments"
