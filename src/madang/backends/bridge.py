"""Madang's tools as an MCP endpoint, for programs on this machine that hold a token."""

import asyncio
import hashlib
import ipaddress
import secrets
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from aiohttp import web

from madang import __version__
from madang.core.codec import Json, dumps
from madang.core.envelope import defused
from madang.core.messages import Text, ToolCall, ToolResult
from madang.core.models import ToolSpec

PATH = "/backends/mcp"
SERVER = "gw"
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_KEEPALIVE_SECONDS = 20


@dataclass(frozen=True, slots=True)
class BridgeGrant:
    """The address and token at which one program may call one run's tools."""

    url: str
    token: str = field(repr=False)
    tools: Sequence[ToolSpec]
    call: Callable[[ToolCall], Awaitable[ToolResult]]

    @property
    def claude_config(self) -> Json:
        """For Claude Code's `mcpServers`. By default it would hide the tools and give up on a call after a minute."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return {SERVER: {"type": "http", "url": self.url, "headers": headers, "alwaysLoad": True, "timeout": 2 * 10**9}}


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:24]}"


class ToolBridge:
    """Serves Madang's tools over MCP to the programs that hold a grant."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        self._grants: dict[bytes, BridgeGrant] = {}

    @contextmanager
    def grant(
        self, tools: Sequence[ToolSpec], call: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> Iterator[BridgeGrant]:
        """A token that lists `tools` and sends calls to `call`, until the block ends."""
        grant = BridgeGrant(self._base_url + PATH, secrets.token_urlsafe(32), tools, call)
        self._grants[_hashed(grant.token)] = grant
        try:
            yield grant
        finally:
            del self._grants[_hashed(grant.token)]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        grant = self._grants.get(_hashed(request.headers.get("Authorization", "").removeprefix("Bearer ")))
        if grant is None or not _is_local(request):
            return web.json_response({"error": "This token is unknown or has expired."}, status=401)
        if request.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"})
        try:
            message = await request.json()
        except ValueError:
            return web.json_response(_error(None, -32700, "The body is not JSON."), status=400)
        if not isinstance(message, dict) or not isinstance(message.get("params", {}), dict):
            return web.json_response(_error(None, -32600, "Send one JSON-RPC message."), status=400)
        if "id" not in message or "method" not in message:
            return web.Response(status=202)
        answer = asyncio.ensure_future(_answer(grant, message))
        await asyncio.wait([answer], timeout=_KEEPALIVE_SECONDS)
        if answer.done() or "text/event-stream" not in request.headers.get("Accept", ""):
            return web.json_response(await answer, dumps=dumps)
        return await _stream(request, message, answer)


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _is_local(request: web.Request) -> bool:
    own = request.get_extra_info("sockname", ("",))[0]
    return bool(request.remote) and (request.remote == own or ipaddress.ip_address(request.remote or "").is_loopback)


def _error(id: object, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


async def _answer(grant: BridgeGrant, message: Json) -> Json:
    params = message.get("params", {})
    result: Json
    match message["method"]:
        case "initialize":
            wanted = params.get("protocolVersion")
            result = {
                "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "madang", "version": __version__},
            }
        case "ping":
            result = {}
        case "tools/list":
            tools = [{"name": t.name, "description": t.description, "inputSchema": t.parameters} for t in grant.tools]
            result = {"tools": tools}
        case "tools/call":
            name = params.get("name")
            arguments = params.get("arguments") or {}
            if not isinstance(name, str) or not isinstance(arguments, dict):
                return _error(message["id"], -32602, "A call needs a name, and an object of arguments.")
            result = _result(await grant.call(ToolCall(new_call_id(), name, arguments)))
        case method:
            return _error(message["id"], -32601, f"There is no method {method}.")
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def _result(result: ToolResult) -> Json:
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image", "data": part.data, "mimeType": part.media_type}
        for part in defused(result.content)
    ]
    return {"content": content, "isError": result.is_error}


async def _stream(request: web.Request, message: Json, answer: asyncio.Future[Json]) -> web.StreamResponse:
    """Report progress during a slow call, so that the client's idle timers do not end it."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    token = (message["params"].get("_meta") or {}).get("progressToken")
    ticks = 0
    with suppress(ConnectionError):
        await response.prepare(request)
        while not answer.done():
            ticks += 1
            params = {"progressToken": token, "progress": ticks}
            note = dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
            await response.write(b": working\n\n" if token is None else f"data: {note}\n\n".encode())
            await asyncio.wait([answer], timeout=_KEEPALIVE_SECONDS)
        await response.write(f"data: {dumps(answer.result())}\n\n".encode())
    return response
