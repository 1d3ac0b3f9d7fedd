import asyncio
import json
import os
import runpy
import socket
import sys
from pathlib import Path

import pytest
import uvicorn

from madang.core.tokens import text_size
from madang.testing.clock import FakeClock
from madang.testing.household import eventually
from madang.tools.mcp.shapes import specs_of

SERVER = Path(__file__).with_name("mcp_server.py")
STDIO = {"command": sys.executable, "args": [str(SERVER)], "connectionTimeoutMs": 80_000}
TOKEN = "Bearer kitchen-token-0123456789"


def starts(house):
    file = house.workspace / "starts"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture
async def serve():
    """Runs the real server over HTTP in this process, behind a token."""
    running = []

    async def serve(kind, extra_tools=0):
        built = runpy.run_path(str(SERVER))["build"](extra_tools)
        app = built.sse_app() if kind == "sse" else built.streamable_http_app()

        async def guarded(scope, receive, send):
            if scope["type"] == "http" and (b"authorization", TOKEN.encode()) not in scope["headers"]:
                await send({"type": "http.response.start", "status": 401, "headers": []})
                return await send({"type": "http.response.body"})
            if scope["type"] == "http":  # the SDK answers only under the name that it listens on
                scope["headers"] = [(k, v.replace(b"secure.test", b"127.0.0.1")) for k, v in scope["headers"]]
            return await app(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(guarded, log_config=None, timeout_graceful_shutdown=0.1, ws="none"))
        running.append((server, asyncio.create_task(server.serve([listener]))))
        await eventually(lambda: server.started)
        return {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/{kind}", "headers": {"Authorization": TOKEN}}

    yield serve
    for server, task in running:
        server.should_exit = True
        await task


async def test_a_stdio_server_runs_only_while_it_is_needed(house, call):
    house.env |= {"GATEWAY_ONLY": "hidden", "ALL_PROXY": "proxy.test:3128"}
    house.write(".env", "OWN=mine")
    house.configure(mcp={"servers": {"kitchen": STDIO}}, tools={"deny": ["kitchen__*"]})
    await house.start(clock := FakeClock())  # for both starts, or the stored list would be as old as today's date says
    await house.say("Hello")
    assert not starts(house)
    house.configure(tools={"deny": None})
    result = await call("kitchen__add", a=2, b=40)
    assert result.startswith('<outside source="MCP server kitchen">')
    assert "42" in result
    assert "reported an error" in await call("kitchen__add", a="two")
    assert "OWN is mine" in await call("kitchen__variable", name="OWN")
    assert "is http://proxy.test:3128" in await call("kitchen__variable", name="https_proxy")
    assert "GATEWAY_ONLY is None" in await call("kitchen__variable", name="GATEWAY_ONLY")
    await house.stop()
    (first,) = starts(house)
    assert has_ended(first)

    await house.start(clock)
    await house.say("Hello", session="new")
    assert "kitchen__add" in house.model.requests[-1].tools
    assert starts(house) == [first]
    assert "went away" in await call("kitchen__crash")
    assert "3" in await call("kitchen__add", a=1, b=2)
    clock.advance(601)
    await eventually(lambda: has_ended(starts(house)[2]))


async def test_a_reload_lets_a_running_call_finish_and_keeps_the_conversation(house, call):
    house.configure(mcp={"servers": {"kitchen": STDIO | {"env": {"FLAVOUR": "old"}}}})
    await house.start()
    await house.say("Remember the persimmons")
    house.configure(tools={"maxResultChars": 9000}, mcp={"servers": {"kitchen": {"toolFilter": {"exclude": ["cr*"]}}}})
    held = asyncio.create_task(call("kitchen__hold"))
    await eventually((house.workspace / "holding").exists)
    assert "kitchen__crash" not in house.model.requests[-1].tools
    (old,) = starts(house)
    house.configure(mcp={"servers": {"kitchen": {"env": {"FLAVOUR": "new"}}}})
    assert "FLAVOUR is new" in await call("kitchen__variable", session="other", name="FLAVOUR")
    (house.workspace / "release").touch()
    assert "released in old" in await held
    assert "persimmons" in json.dumps(house.model.requests[-1].body)
    await eventually(lambda: has_ended(old))
    house.configure(mcp={"servers": {"kitchen": None}})
    assert "no tool named" in await call("kitchen__add", a=1, b=2)
    await eventually(lambda: has_ended(starts(house)[1]))


@pytest.mark.parametrize("kind", ["mcp", "sse"])
async def test_an_http_server_is_called_with_its_headers(serve, house, call, kind):
    house.configure(mcp={"servers": {"kitchen": await serve(kind)}})
    await house.start()
    assert "42" in await call("kitchen__add", a=2, b=40)
    house.configure(mcp={"servers": {"kitchen": {"headers": {"Authorization": "Bearer wrong-0123456789"}}}})
    await house.say("Hello")
    assert "401" in (await house.explain())["tools"]["brokenServers"]["kitchen"]


@pytest.mark.parametrize("kind", ["mcp", "sse"])
async def test_an_http_server_is_reached_through_the_proxy(serve, house, proxy, call, kind):
    server = await serve(kind)
    house.configure(mcp={"servers": {"kitchen": server | {"url": proxy.far(server["url"])}}})
    await house.start()
    assert "42" in await call("kitchen__add", a=2, b=40)
    (house.home.path / ".env").write_text(proxy.dotenv(SSL_CERT_FILE=""))
    house.configure(mcp={"servers": {"kitchen": {"requestTimeoutMs": 70_000}}})
    await house.say("Hello")
    assert "is not trusted" in (await house.explain())["tools"]["brokenServers"]["kitchen"]


async def test_a_large_set_is_found_by_search_and_keeps_the_first_request_small(serve, house, call):
    house.configure(mcp={"servers": {"kitchen": await serve("mcp", 150)}}, agents={"defaults": {"skipBootstrap": None}})
    await house.start()
    found = await call("tool_search", query="reserve a restaurant")
    first, second = house.model.requests
    assert text_size(json.dumps(first.body, ensure_ascii=False)).tokens() < 3600
    assert "kitchen__* (155)" in json.dumps(first.body["tools"])
    assert "kitchen__bookTable" in found
    assert set(second.tools) - set(first.tools) == {"kitchen__bookTable"}
    assert "9" in await call("kitchen__shelf-count_7", a=4, b=5)


async def test_broken_servers_are_reported_and_the_turn_goes_on(house):
    servers = {
        "absent": {"command": str(house.folder / "absent")},
        "dying": {"command": "sh", "args": ["-c", "echo started >> starts; echo no licence >&2; exit 1"]},
        "mute": {"command": "sleep", "args": ["600"], "connectionTimeoutMs": 200},
        "off": {"type": "stdio", "command": "touch", "args": ["off"], "disabled": True},
        "unset": {"command": "true", "env": {"KEY": "${NOT_SET}"}},
    }
    house.configure(mcp={"servers": servers})
    await house.start(FakeClock())
    for _ in range(2):
        assert (await house.say("Hello")).status == "ok"
    problems = (await house.explain())["tools"]["brokenServers"]
    assert "Cannot start" in problems["absent"]
    assert "no licence" in problems["dying"]
    assert "connectionTimeoutMs" in problems["mute"]
    assert "NOT_SET" in problems["unset"]
    assert not (house.workspace / "off").exists()
    assert (house.workspace / "starts").read_text() == "started\n"
    status = await house.link.call("GET", "/api/status")
    assert {server["server"] for server in status["mcp"] if server["problem"]} >= {"absent", "dying", "mute"}


def test_names_and_schemas_are_made_fit_for_every_provider():
    either = {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "string"}}}]}
    names = ["a.b", "a/b", "날씨", "주소", "x" * 99, "x" * 100]
    specs = [spec for _, spec in specs_of("부엌", [{"name": n, "description": None, "schema": either} for n in names])]
    assert len({spec.name for spec in specs}) == len(names)
    assert all(spec.name.isascii() and spec.name[0].isalpha() and len(spec.name) <= 64 for spec in specs)
    assert specs[0].parameters == {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}
