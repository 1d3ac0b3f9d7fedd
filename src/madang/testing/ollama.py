"""A stand-in for Ollama, after its `docs/api.md`, `docs/context-length.mdx` and `server/routes.go`."""

import base64
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp import web

from madang.core.codec import Json
from madang.core.messages import Usage
from madang.testing.model_replies import OpenAIAnswer, Reply
from madang.testing.model_requests import OPENAI, RecordedRequest
from madang.testing.model_server import FakeModelServer, _send

_DEFAULT_WINDOW = 4096
_TOO_LONG = "the input length exceeds the context length"
_THINK = (None, True, False, "low", "medium", "high", "max")


@dataclass
class OllamaRequest(RecordedRequest):
    """A request to `/api/chat`. `body` has it in OpenAI's form, so that it reads like any other."""

    native: Json = field(default_factory=dict)


class FakeOllama(FakeModelServer):
    """Has any model but `missing`. It cuts a long prompt silently, unless `/api/chat` is told not to."""

    def __init__(
        self,
        *args: Any,
        capabilities: Sequence[str] = ("completion", "tools", "vision", "thinking"),
        trained_window: int = 131_072,
        parameters: str = "",
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self.capabilities = list(capabilities)
        self.trained_window = trained_window
        self.parameters = parameters  # of the Modelfile

    def provider(self, api: str = "ollama") -> Json:
        return {"baseUrl": self.url if api == "ollama" else f"{self.url}/v1", "api": api}

    def _routes(self) -> list[web.RouteDef]:
        own = [web.post("/api/chat", self._chat), web.post("/api/show", self._show), web.get("/api/version", _version)]
        return [*super()._routes(), *own]

    async def _list_models(self, _: web.Request) -> web.Response:
        rows = [{"id": model, "object": "model", "created": 1, "owned_by": "library"} for model in self.models]
        return web.json_response({"object": "list", "data": rows})

    async def _show(self, http: web.Request) -> web.Response:
        if (await http.json())["model"] == "missing":
            return web.json_response({"error": "model 'missing' not found"}, status=404)
        about = {"general.architecture": "llama", "llama.context_length": self.trained_window}
        card = {"details": {"format": "gguf"}, "model_info": about, "parameters": self.parameters}
        return web.json_response({**card, "capabilities": self.capabilities})

    async def _choose(self, request: RecordedRequest) -> Reply:
        reply = await super()._choose(request)
        window = self._window(request.native if isinstance(request, OllamaRequest) else {})
        return replace(reply, usage=Usage(window, 1)) if request.tokens > window else reply

    def _window(self, body: Json) -> int:
        return int(min(body.get("options", {}).get("num_ctx") or _DEFAULT_WINDOW, self.trained_window))

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        body = await http.json()
        request = OllamaRequest(OPENAI, http.headers, _as_openai(body), native=body)
        request.rejected = next(self._faults(request), None)
        self.requests.append(request)
        async with self._arrived:
            self._arrived.notify_all()
        await self.gate.wait()
        refusal = Reply(request.rejected or "", status=404 if request.model == "missing" else 400)
        reply = refusal if request.rejected else await self._choose(request)
        if reply.status != 200:
            return web.json_response({"error": reply.text}, status=reply.status, headers=reply.headers)
        headers = {"Content-Type": "application/x-ndjson"}
        return await _send(http, request, replace(reply, raw=_lines(request, reply), headers=headers, hold=None))

    def _faults(self, request: OllamaRequest) -> Iterator[str]:
        body = request.native
        for message in body["messages"]:
            if not isinstance(message.get("content", ""), str):
                yield "json: cannot unmarshal array into Go struct field ChatRequest.messages.content of type string"
            if any(not isinstance(call["function"]["arguments"], dict) for call in message.get("tool_calls", ())):
                yield "json: cannot unmarshal string into Go struct field ChatRequest.messages.tool_calls.function"
            try:
                [base64.b64decode(image, validate=True) for image in message.get("images", ())]
            except ValueError:
                yield "illegal base64 data at input byte 4"
        if body.get("think") not in _THINK:
            yield f"invalid think value: {body['think']!r}"
        if request.model == "missing":
            yield "model 'missing' not found"
        if body.get("think") and "thinking" not in self.capabilities:
            yield f'"{request.model}" does not support thinking'
        if body.get("tools") and "tools" not in self.capabilities:
            yield f"registry.ollama.ai/library/{request.model} does not support tools"
        if body.get("truncate") is False and request.tokens > self._window(body):
            yield _TOO_LONG


async def _version(_: web.Request) -> web.Response:
    return web.json_response({"version": "0.24.0"})


def _as_openai(body: Json) -> Json:
    messages = []
    for message in body["messages"]:
        images = [{"type": "image_url", "image_url": {"url": data}} for data in message.get("images", ())]
        functions = [call["function"] for call in message.get("tool_calls", ())]
        calls = [{"function": {**function, "arguments": json.dumps(function["arguments"])}} for function in functions]
        content = [{"type": "text", "text": message.get("content", "")}, *images]
        messages.append({"role": message["role"], "content": content, "tool_calls": calls})
    return {**body, "messages": messages}


async def _lines(request: RecordedRequest, reply: Reply) -> AsyncIterator[bytes]:
    def line(message: Json, **fields: object) -> bytes:
        event = {"model": request.model, "message": {"role": "assistant", "content": "", **message}, "done": False}
        return json.dumps(event | fields).encode() + b"\n"

    if isinstance(reply.raw, list):
        for event in reply.raw:
            yield json.dumps(event).encode() + b"\n"
        return
    answer = OpenAIAnswer(request, reply)
    for name, text in (("thinking", reply.thinking), ("content", reply.text)):
        for piece in filter(None, (text[: len(text) // 2], text[len(text) // 2 :])):
            yield line({name: piece})
    for index, (call_id, name, arguments) in enumerate(answer.calls):
        function = {"index": index, "name": name, "arguments": json.loads(arguments)}
        yield line({"tool_calls": [{"id": call_id, "function": function}]})
    if reply.hold:
        await reply.hold.wait()
    counts = {"prompt_eval_count": answer.usage.prompt, "eval_count": answer.usage.output}
    yield line({}, done=True, done_reason="length" if reply.stop == "length" else "stop", **counts)
