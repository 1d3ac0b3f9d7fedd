import json
import socket
import uuid

import pytest
from aiohttp import web

from madang.core.identity import Route, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input


@pytest.fixture
def call(house):
    """Has the model call a tool, and gives the result that it was sent."""
    house.configure(guard={"enabled": False})  # these calls share a session, and nobody answers questions

    async def call(tool, /, session=None, authority=None, **arguments):
        marker = f"[[tool {tool} {json.dumps(arguments)}]]"
        if authority:
            route = Route(SessionKey("main", session or "main"), "default")
            await house.services.runtime.submit(input := Input(uuid.uuid4().hex, route, (Text(marker),), authority))
            answer = (await house.services.runtime.result(input.source_id)).outcome
        else:
            answer = await house.say(marker, session=session)
        assert answer.status == "ok", answer.text
        return house.model.requests[-1].tool_results[-1]

    return call


class Site:
    """A server on loopback. `pages` maps a path to HTML, or to a function of the request."""

    def __init__(self):
        self.pages, self.requests, self.port = {}, [], 0

    async def handle(self, request):
        await request.read()
        self.requests.append(request)
        page = self.pages.get(request.path)
        if isinstance(page, str):
            return web.Response(text=page, content_type="text/html")
        if not page:
            return web.Response(status=404, text="no such page")
        response = page(request)
        return response if isinstance(response, web.StreamResponse) else await response

    def url(self, path="", host="127.0.0.1"):
        return f"http://{host}:{self.port}{path}"


@pytest.fixture
async def sites():
    runners = []

    async def start(tls=None):
        site = Site()
        runners.append(runner := web.ServerRunner(web.Server(site.handle), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        site.port = runner.addresses[0][1]
        return site

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
def resolver():
    """Knows only `.test` names, all on loopback, so that no test can reach another machine."""

    async def resolve(host):
        resolve.asked.append(host)
        if not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return ["127.0.0.1"]

    resolve.asked = []
    return resolve
