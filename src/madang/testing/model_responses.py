"""OpenAI's Responses API in the fake model server: its requests, its refusals and its replies.

The shapes are those of the official SDK's types. Each refusal names the report that quotes it.
"""

import json
import re
import secrets
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any

from madang.core.codec import Json
from madang.testing.model_replies import Reply, _Answer, _pieces, server_sent
from madang.testing.model_requests import RecordedRequest, _Turn
from madang.testing.model_rules import signature

RESPONSES = "openai-responses"
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_MAX_CALL_ID = 64
_MIN_OUTPUT_TOKENS = 16
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# The efforts that a model takes, and its default, from pydantic-ai's OpenAI profile. The first match holds.
_EFFORTS = (
    (r"gpt-(6-astra|6\.1-sol|6\.[23])", ("low", "medium", "high", "xhigh", "max"), "medium"),
    (r"gpt-(5\.6|6)", ("none", "low", "medium", "high", "xhigh", "max"), "medium"),
    (r"gpt-5\.5", ("none", "low", "medium", "high", "xhigh"), "medium"),
    (r"gpt-5\.[2-4]", ("none", "low", "medium", "high", "xhigh"), "none"),
    (r"gpt-5(-|$)", ("minimal", "low", "medium", "high"), "medium"),
    (r"gpt-4", (), "none"),
)


def _parts(content: Any) -> list[Json]:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content or []


def _text(content: Any) -> str:
    return "\n".join(part["text"] for part in _parts(content) if "text" in part)


def _items(body: Json) -> list[Json]:
    given = body["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"type": "message", **item} for item in items if item.get("type") != "additional_tools"]


def _tools(body: Json) -> dict[str, Json]:
    """By name, which is `space__name` in a namespace. Codex sends its newer models' tools as an item of the input."""
    items = body["input"] if isinstance(body.get("input"), list) else []
    found = {}
    for tool in (tool for holder in (body, *items) for tool in holder.get("tools") or ()):
        space = tool["name"] if tool["type"] == "namespace" and tool["name"] != "functions" else None
        for each in tool.get("tools", [tool]):
            name = each.get("name", each["type"])
            found[f"{space}__{name}" if space else name] = {**each, "namespace": space}
    return found


class ResponsesRequest(RecordedRequest):
    """A request to the Responses API."""

    @cached_property
    def system(self) -> str:
        given = [_text(item["content"]) for item in _items(self.body) if item.get("role") in ("system", "developer")]
        return "\n".join(filter(None, [self.body.get("instructions"), *given]))

    @property
    def tools(self) -> list[str]:
        return list(_tools(self.body))

    @cached_property
    def images(self) -> list[str]:
        parts = (part for item in _items(self.body) for part in _parts(item.get("content") or item.get("output")))
        return [part["image_url"].split(",")[-1] for part in parts if part["type"] == "input_image"]

    @cached_property
    def _turns(self) -> list[_Turn]:
        turns: list[_Turn] = []
        for item in _items(self.body):
            if item["type"] in ("function_call", "custom_tool_call"):
                if not turns or turns[-1].role != "assistant":
                    turns.append(_Turn("assistant", ""))
                turns[-1].calls.append((item["name"], item.get("input") or json.loads(item["arguments"])))
            elif item["type"] in ("function_call_output", "custom_tool_call_output"):
                turns.append(_Turn("tool", _text(item["output"])))
            elif item.get("role") in ("user", "assistant"):
                turns.append(_Turn(item["role"], _text(item["content"])))
        return turns


def responses_fault(request: RecordedRequest) -> str | None:
    try:
        json.dumps(request.body, ensure_ascii=False, allow_nan=False).encode()
        return next(_faults(request.body), None)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return f"the request body is not valid: {error!r:.200}"


def chat_reasoning_fault(request: RecordedRequest) -> str | None:
    """What OpenAI's models refuse on Chat Completions alone (openai/openai-openapi #541)."""
    effort = request.body.get("reasoning_effort")
    if fault := _effort_fault(request.model, effort, "reasoning_effort"):
        return fault
    default = next((default for name, _, default in _EFFORTS if re.match(name, request.model)), "none")
    if request.tools and re.match(r"gpt-(5\.[4-9]|6)", request.model) and (effort or default) != "none":
        return (
            f"Function tools with reasoning_effort are not supported for {request.model} in /v1/chat/completions."
            " To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return None


def _effort_fault(model: str, effort: str | None, field: str) -> str | None:
    taken = next((efforts for name, efforts, _ in _EFFORTS if re.match(name, model)), None)
    if effort is None or taken is None or effort in taken:
        return None
    if not taken:
        return f"Unsupported parameter: '{field}' is not supported with this model."
    listed = f"{', '.join(map(repr, taken[:-1]))}, and {taken[-1]!r}"  # worded as in Kilo-Org/cloud #3807
    return f"Unsupported value: '{field}' does not support '{effort}' with this model. Supported values are: {listed}."


def _faults(body: Json) -> Iterator[str]:
    for name in body.keys() & {"messages", "max_tokens", "max_completion_tokens", "reasoning_effort"}:
        yield f"Unsupported parameter: '{name}'."
    if body.get("max_output_tokens", _MIN_OUTPUT_TOKENS) < _MIN_OUTPUT_TOKENS:  # the minimum in OpenAI's spec
        yield f"Invalid 'max_output_tokens': integer below minimum value. Expected a value >= {_MIN_OUTPUT_TOKENS}."
    if fault := _effort_fault(body["model"], (body.get("reasoning") or {}).get("effort"), "reasoning.effort"):
        yield fault
    for index, tool in enumerate(_tools(body).values()):
        if tool["type"] != "function":
            continue
        if not _NAME.fullmatch(tool["name"]) or tool["parameters"]["type"] != "object":
            yield f"Invalid 'tools[{index}]': it needs a name that matches {_NAME.pattern}, and an object's schema."
    items = _items(body)
    for index, item in enumerate(items):
        yield from _item_faults(item, index)
    yield from _reasoning_faults(items, body["model"], stored=body.get("store", True))
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    outputs = [item["call_id"] for item in items if item["type"] == "function_call_output"]
    # OpenAI's guide to function calling: each call is answered by an output with its `call_id`.
    yield from (f"No tool output found for function call {call}." for call in calls if call not in outputs)
    for output in set(outputs) - set(calls):
        yield f"No tool call found for function call output with call_id {output}."


def _item_faults(item: Json, index: int) -> Iterator[str]:
    if not 0 < len(item.get("call_id", "none")) <= _MAX_CALL_ID:
        yield f"Invalid 'input[{index}].call_id': expected a string of 1 to {_MAX_CALL_ID} characters."
    if item["type"] == "function_call" and not _NAME.fullmatch(item["name"]):
        yield f"Invalid 'input[{index}].name': string does not match pattern."
    allowed = ("output_text", "refusal") if item.get("role") == "assistant" else ("input_text", "input_image")
    content = item["content"] if item["type"] == "message" else item.get("output")
    for part in content if isinstance(content, list) else ():
        if part["type"] not in allowed:
            yield f"Invalid value: '{part['type']}'. Supported values are: '{allowed[0]}' and '{allowed[1]}'."


def _reasoning_faults(items: list[Json], model: str, *, stored: bool) -> Iterator[str]:
    """As at OpenAI, the ids of one reply's items share a stem. Ours begins with `r` if the reply had reasoning."""
    ids = [item.get("id", "") for item in items]
    for item, following in zip(items, [*ids[1:], ""], strict=True):
        name = item.get("id", "")
        stem = name.partition("_")[2].partition("-")[0]
        if item["type"] != "reasoning":
            if stem.startswith("r") and f"rs_{stem}-0" not in ids:  # cline/cline #12242
                yield f"Item '{name}' of type '{item['type']}' was provided without its required 'reasoning' item."
        elif not item.get("encrypted_content"):
            if not stored:  # vercel/ai #7543
                yield f"Item with id '{name}' not found. Items are not persisted when `store` is set to false."
        elif item["encrypted_content"] != signature(model, name):  # openai/codex #8145
            yield f"The encrypted content {item['encrypted_content'][:4]}... could not be verified."
        if item["type"] == "reasoning" and stem not in following:  # vercel/ai #7099
            yield f"Item '{name}' of type 'reasoning' was provided without its required following item."


class ResponsesAnswer(_Answer):
    """A reply in the form of OpenAI's Responses API."""

    def __init__(self, request: RecordedRequest, reply: Reply) -> None:
        super().__init__(request, reply)
        self._stem = f"{'r' if reply.thinking else 'p'}{secrets.token_hex(8)}"
        self._sequence = count()
        self._output = list(self._output_items())

    def whole(self) -> Json:
        usage = {
            "input_tokens": self.usage.prompt,
            "input_tokens_details": {
                "cached_tokens": self.usage.cache_read,
                "cache_write_tokens": self.usage.cache_write,
            },
            "output_tokens": self.usage.output,
            "output_tokens_details": {"reasoning_tokens": self.usage.output // 2 if self.reply.thinking else 0},
            "total_tokens": self.usage.total,
        }
        if reason := _INCOMPLETE.get(self.stop):
            return self._response("incomplete", self._output, usage=usage, incomplete_details={"reason": reason})
        return self._response("completed", self._output, usage=usage)

    def content(self) -> Iterator[bytes]:
        yield self._event("created", response=self._response("in_progress", []))
        for index, item in enumerate(self._output):
            empty = {"summary": [], "content": [], "arguments": "", "encrypted_content": "unfinished"}
            begun = {name: empty.get(name, value) for name, value in item.items()}
            yield self._event("output_item.added", output_index=index, item=begun)
            for kind, fields in _item_events(item):
                yield self._event(kind, output_index=index, item_id=item["id"], **fields)
            yield self._event("output_item.done", output_index=index, item=item)

    def ending(self) -> Iterator[bytes]:
        response = self.whole()
        yield self._event(response["status"], response=response)

    def _output_items(self) -> Iterator[Json]:
        reply = self.reply
        if reply.thinking:
            name = f"rs_{self._stem}-0"
            asked = (self.request.body.get("reasoning") or {}).get("summary")
            summary = [{"type": "summary_text", "text": text} for text in reply.thinking.split("\n\n") if asked]
            encrypted = signature(self.request.model, name)
            yield {"type": "reasoning", "id": name, "summary": summary, "encrypted_content": encrypted}
        if reply.text:
            part: Json = {"type": "output_text", "text": reply.text, "annotations": []}
            part = {"type": "refusal", "refusal": reply.text} if self.stop == "refusal" else part
            head = {"type": "message", "id": f"msg_{self._stem}-0", "role": "assistant", "status": "completed"}
            yield {**head, "content": [part], "phase": "commentary" if self.calls else "final_answer"}
        for index, (call_id, tool, arguments) in enumerate(self.calls):
            head = {"type": "function_call", "id": f"fc_{self._stem}-{index}", "status": "completed"}
            yield {**head, "call_id": call_id, **self._target(tool, arguments)}

    def _target(self, name: str, arguments: str) -> Json:
        """`mcp__gw__read`, the name in Claude Code, also calls `gw__read`. A custom tool takes `{"input": text}`."""
        offered = _tools(self.request.body)
        tool = offered.get(name) or offered.get(name.removeprefix("mcp__")) or {"name": name}
        if tool.get("type") == "custom":
            return {"type": "custom_tool_call", "name": tool["name"], "input": json.loads(arguments)["input"]}
        space = {"namespace": tool["namespace"]} if tool.get("namespace") else {}
        return {"name": tool["name"], "arguments": arguments, **space}

    def _response(self, status: str, output: list[Json], **fields: Any) -> Json:
        head = {"id": f"resp_{self._stem}", "object": "response", "created_at": 1, "model": self.request.model}
        settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return {**head, **settings, "status": status, "error": None, "output": output, **fields}

    def _event(self, kind: str, **fields: Any) -> bytes:
        return server_sent({"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields})


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    for index, part in enumerate(item.get("summary", ())):
        yield "reasoning_summary_part.added", {"summary_index": index, "part": {**part, "text": ""}}
        for piece in _pieces(part["text"]):
            yield "reasoning_summary_text.delta", {"summary_index": index, "delta": piece}
        yield "reasoning_summary_text.done", {"summary_index": index, "text": part["text"]}
    for part in item.get("content", ()):
        field = "refusal" if part["type"] == "refusal" else "text"
        yield "content_part.added", {"content_index": 0, "part": {**part, field: ""}}
        for piece in _pieces(part[field]):
            yield f"{part['type']}.delta", {"content_index": 0, "delta": piece, "logprobs": []}
        yield "content_part.done", {"content_index": 0, "part": part}
    for piece in _pieces(item.get("arguments", "")):
        yield "function_call_arguments.delta", {"delta": piece}
