"""OpenAI's Responses API. Nothing is stored at the provider, so each request carries the reasoning back, encrypted."""

import json
from dataclasses import replace

from madang.core.codec import Json
from madang.core.messages import AssistantMessage, Content, Image, Opaque, Text, Thinking, ToolCall, ToolResult, text_of
from madang.core.models import ModelRequest
from madang.models import failures, transport
from madang.models.draft import Draft, json_object
from madang.models.providers import RESPONSES
from madang.models.wire import Call

_EFFORTS = {"adaptive": "medium", "ultra": "max"}
_MIN_OUTPUT_TOKENS = 16
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_KINDS = {"message": "text", "reasoning": "thinking", "function_call": "call"}
_DELTAS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "call",
}


async def wire(call: Call, request: ModelRequest, draft: Draft) -> None:
    reader = _Reader(call, draft)
    headers = {"authorization": f"Bearer {call.key}"} if call.key else {}
    await transport.exchange(call, "/responses", headers, _body(call, request), draft, reader.read)
    if not reader.complete:
        raise failures.cut_short(call)


async def azure_wire(call: Call, request: ModelRequest, draft: Draft) -> None:
    url = call.base_url if call.base_url.endswith("/v1") else f"{call.base_url.removesuffix('/openai')}/openai/v1"
    await wire(replace(call, base_url=url, headers={"api-key": call.key, **call.headers}), request, draft)


def _body(call: Call, request: ModelRequest) -> Json:
    body: Json = {"model": call.model.id, "stream": True, "store": False}
    body["max_output_tokens"] = max(request.max_tokens or call.model.max_tokens, _MIN_OUTPUT_TOKENS)
    if "no_include" not in call.quirks:
        body["include"] = ["reasoning.encrypted_content"]
    if call.temperature is not None:
        body["temperature"] = call.temperature
    if request.thinking != "off":
        body["reasoning"] = {"effort": _EFFORTS.get(request.thinking, request.thinking)}
        if "no_summary" not in call.quirks:
            body["reasoning"]["summary"] = "auto"
    if request.tools:
        # Left to itself this API makes a schema strict, and the model then fills in every optional argument.
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": {"type": "object", **tool.parameters},
                "strict": False,
            }
            for tool in request.tools
        ]
    # Not `instructions`, which the newest models put after the input, where it is never cached.
    items: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            items += _reply_items(message)
        elif isinstance(message, ToolResult):
            items.append(_result_item(message))
        else:
            items.append({"role": "user", "content": _content(message.content)})
    return {**body, "input": items}


def _content(content: Content) -> str | list[Json]:
    if Image not in map(type, content):
        return text_of(content)
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": f"data:{part.media_type};base64,{part.data}", "detail": "auto"}
        for part in content
    ]


def _result_item(result: ToolResult) -> Json:
    content = result.content
    if result.is_error and not text_of(content).startswith("Error"):
        content = (Text("Error:"), *content)
    return {"type": "function_call_output", "call_id": result.call_id, "output": _content(content)}


def _reply_items(message: AssistantMessage) -> list[Json]:
    """Reasoning and the ids of the items that it led to are each refused without the other, so both go or neither."""
    thoughts = [json_object(block.signature) for block in message.content if isinstance(block, Thinking)]
    with_reasoning = bool(thoughts) and all(thoughts)
    items: list[Json] = []
    label: Json = {}  # the id and phase of the block that comes next
    for block in message.content:
        if isinstance(block, Opaque):
            label = {name: value for name, value in block.data.items() if with_reasoning or name != "id"}
            label = label if block.wire == RESPONSES else {}
        elif not isinstance(block, Thinking):
            items.append(_text_item(block, label) if isinstance(block, Text) else _call_item(block, label))
            label = {}
        elif with_reasoning:
            summary = [{"type": "summary_text", "text": block.text}] if block.text.strip() else []
            items.append({"type": "reasoning", "summary": summary, **json.loads(block.signature)})
    while items and items[-1].get("type") == "reasoning":  # the reply was cut off there
        items.pop()
    return items


def _text_item(text: Text, label: Json) -> Json:
    label = label if label.get("type") == "message" else {}
    if "id" not in label:
        return {**label, "role": "assistant", "content": text.text}
    content = [{"type": "output_text", "text": text.text, "annotations": []}]
    return {**label, "role": "assistant", "status": "completed", "content": content}


def _call_item(call: ToolCall, label: Json) -> Json:
    label = label if label.get("type") == "function_call" else {}
    arguments = transport.encode(call.arguments).decode()
    return {**label, "type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _strings(item: Json, *names: str) -> Json:
    """These go back with every later request, where a value of another type would be refused."""
    return {name: item[name] for name in names if item.get(name) and isinstance(item[name], str)}


class _Reader:
    """Each output item is one part of the draft, under its index."""

    def __init__(self, call: Call, draft: Draft) -> None:
        self.complete = False
        self._call = call
        self._draft = draft
        self._streamed: set[int] = set()

    def read(self, event: Json) -> bool:
        kind = event.get("type")
        index = event.get("output_index", 0)
        if kind == "error" or (event.get("error") and "output" not in event):
            raise failures.from_event(self._call, event.get("error") or event)
        if kind in _DELTAS:
            self._add(index, _DELTAS[kind], event["delta"])
        elif kind == "response.reasoning_summary_part.added" and index in self._streamed:
            self._add(index, "thinking", "\n\n")
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._item(index, event["item"], done=kind.endswith("done"))
        elif kind in _ENDINGS or "output" in event:  # the latter is an answer that was not streamed
            self._end(event.get("response", event))
        return self.complete

    def _add(self, index: int, kind: str, piece: str) -> None:
        if piece:
            self._streamed.add(index)
            self._draft.add(index, kind, piece)

    def _item(self, index: int, item: Json, *, done: bool) -> None:
        if not (kind := _KINDS.get(item["type"])):
            return
        if kind != "thinking":
            label = self._draft.part(("label", index), "opaque")
            label.name = RESPONSES
            label.data |= _strings(item, "type", "id", "phase")
        part = self._draft.part(index, kind)
        if kind == "call":
            part.id = str(item.get("call_id") or part.id)
            part.name = str(item.get("name") or part.name)
        if not done:
            return
        if "encrypted_content" in (signature := _strings(item, "id", "encrypted_content")):
            part.signature = json.dumps(signature)
        pieces = item.get("summary") or item.get("content") or ()
        if any(piece.get("type") == "refusal" for piece in pieces):
            self._draft.stop = "refusal"
        if index not in self._streamed:
            texts = (piece.get("text") or piece.get("refusal") or "" for piece in pieces)
            self._add(index, kind, item.get("arguments") or "\n\n".join(texts))

    def _end(self, response: Json) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            read = details.get("cached_tokens") or 0
            written = details.get("cache_write_tokens") or 0
            fresh = (usage.get("input_tokens") or 0) - read - written
            # The output count includes the reasoning.
            self._draft.count(input=fresh, output=usage.get("output_tokens"), cache_read=read, cache_write=written)
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise failures.from_event(self._call, response.get("error") or "the reply ended with an error")
        if not self._draft.parts:
            for index, item in enumerate(response.get("output") or ()):
                self._item(index, item, done=True)
        if response.get("status") == "incomplete":
            filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            self._draft.stop = "refusal" if filtered else "length"
        self.complete = True
