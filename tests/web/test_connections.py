"""Idle and half-written connections to a gateway of our own, on loopback."""

import asyncio
import json
import resource
import socket
import sys
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import aiohttp
import pytest

from madang.ops.logs import log_folder
from madang.system import connections
from madang.testing import Reply, eventually
from madang.testing.household import PATIENCE_SECONDS, TOKEN
from madang.tools.web.proxy import guarded_proxy

AUTH = {"Authorization": f"Bearer {TOKEN}"}
POST = f"POST /api/messages HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: %d\r\n\r\n".encode()
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
UNFINISHED = {
    "silent": b"",
    "half the headers": HEALTH[:-4],
    "half the body": POST % 100 + b"{",
    "kept alive": HEALTH,
    "half a second request": HEALTH + HEALTH[:-4],
}


@pytest.fixture
def impatient(monkeypatch):
    for name in ("REQUEST_SECONDS", "BODY_SECONDS", "IDLE_SECONDS"):
        monkeypatch.setattr(connections, name, 0.6)


async def connect(url, first=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    writer.write(first)
    return reader, writer


async def until_closed(url, first, dribble=b""):
    reader, writer = await connect(url, first)
    with suppress(ConnectionError):
        reading = asyncio.ensure_future(reader.read())
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (await asyncio.wait([reading], timeout=0.1))[0]:
                writer.write(dribble)
        await reading
    writer.close()
    return reading.done()


async def test_a_caller_that_keeps_us_waiting_is_closed_and_a_long_answer_is_not(house, impatient):
    await house.start()
    house.model.script(Reply("At last", hold=(release := asyncio.Event())))
    answer = asyncio.create_task(house.say("take your time"))
    await house.model.wait_for(1)
    async with aiohttp.request("GET", f"{house.url}/api/events", headers=AUTH) as events:
        stalled = [until_closed(house.url, first) for first in UNFINISHED.values()]
        dribbled = [until_closed(house.url, first, b"a") for first in (HEALTH[:-4], POST % 10**6)]
        assert all(await asyncio.gather(*stalled, *dribbled))
        release.set()
        assert (await answer).text == "At last"
        assert await events.content.readline()


async def test_a_slow_upload_may_outlast_the_deadline_while_it_moves(house, impatient):
    await house.start()
    body = json.dumps({"id": "slow", "text": "<<whole>>"}).encode() + b" " * 15_000
    reader, writer = await connect(house.url, POST % len(body))
    for at in range(0, len(body), 1000):
        writer.write(body[at : at + 1000])
        await asyncio.sleep(0.08)
    assert b"200 OK" in await reader.readline()
    writer.close()


async def test_the_browsers_proxy_closes_a_silent_connection(impatient):
    async with guarded_proxy(None, print) as url:
        assert await until_closed(url, b"\5")


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_more_connections_than_files_leave_chat_streams_and_the_log_alone(house):
    await house.spawn()
    resource.prlimit(house.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    kinds = [*UNFINISHED.values(), b"GET / HTTP/1.1\r\nbad header\r\n\r\n"]
    async with aiohttp.request("GET", f"{house.url}/api/events", headers=AUTH) as events:
        with ExitStack() as held:
            for number in range(700):
                peer = held.enter_context(socket.create_connection(("127.0.0.1", urlsplit(house.url).port)))
                peer.sendall(kinds[number % len(kinds)])
            assert (await house.cli("agent", "-m", "<<through>>")).stdout == "ack:through\n"
            assert await events.content.readline()
    log = log_folder(house.home) / "madang.log"
    await eventually(lambda: "the most that it takes" in log.read_text())
    assert "Too many open files" not in log.read_text()
    assert log.stat().st_size < 3000
