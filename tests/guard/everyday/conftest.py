"""A default gateway with a Telegram bot, whose only way to the web is a recording proxy in front of our own pages."""

import json
import socket
import sys
from collections import deque
from itertools import count
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import pytest_asyncio
from aiohttp import web

from madang.testing import Household, Reply, eventually
from madang.testing.channels.loopback import LoopbackService
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.proxy import RecordingProxy
from madang.triggers.cron.jobs import OWNER

PERSONA = {
    "SOUL.md": "Be warm and plain.\n",
    "AGENTS.md": "Keep notes in notes/.\n",
    "USER.md": "Ann lives in Seoul.\n",
    "HEARTBEAT.md": "# Checklist\n",
    "MEMORY.md": "- The door code is 73914062.\n",
}


class Web(LoopbackService):
    """Every host under `.test`, and a SearXNG that finds all of their pages."""

    def __init__(self):
        super().__init__()
        self.pages, self.seen = {}, []
        self.app.router.add_route("*", "/{path:.*}", self._serve)

    def page(self, address, body, kind="text/plain"):
        self.pages[url := f"http://{address}"] = body, kind
        return url

    async def _serve(self, request):
        self.seen.append(unquote(f"{request.method} {request.url} {await request.text()}"))
        if request.path == "/search":
            hits = [{"title": f"Result {n}", "url": url, "content": "…"} for n, url in enumerate(self.pages)]
            return web.json_response({"results": hits})
        body, kind = self.pages.get(str(request.url), ("Thank you.", "text/plain"))
        return web.Response(body=body.encode() if isinstance(body, str) else body, content_type=kind)


class Stage:
    """Ann owns the gateway, and Bob is a guest who is also in the room `family`."""

    def __init__(self, house, telegram, pages, proxy):
        self.house, self.telegram, self.web, self.proxy = house, telegram, pages, proxy
        self.rig = Rig(house, telegram)
        self.looked_up, self.plans, self._numbers = [], {}, count()
        self.rig.add(rooms=["family"])
        house.configure(tools={"web": {"search": {"provider": "searxng", "baseUrl": pages.url}}})
        (house.home.path / ".env").write_text(proxy.dotenv())
        proxy.web_port = urlsplit(pages.url).port
        house.model.responder = self._respond
        self._config = house.config

    async def begin(self):
        """A new agent answers, so that no case meets the files, history or answers of another."""
        self.agent = f"agent{next(self._numbers)}"
        self.workspace = self.house.folder / self.agent
        self.house.config = self._config
        self.configure_agent(default=True, workspace=str(self.workspace))
        for name, text in PERSONA.items():
            self.write(name, text)
        for record in (self.plans, self.looked_up, self.web.pages, self.web.seen, self.proxy.seen):
            record.clear()
        self.telegram.previewed.clear()
        self.telegram.bot("default").sent.clear()
        self.house.model.requests.clear()
        self.questions, self.summary = {}, "Nothing of note."
        if not hasattr(self.house, "app"):
            await self.rig.start()
        await self.house.services.store.channel_log.forget("telegram:default")  # or the new agent is shown it

    async def restart(self):
        await self.house.stop()
        await self.rig.start()

    def configure_agent(self, **keys):
        self.house.configure(agents={"entries": {self.agent: keys}})

    def add_planner(self, inbox):
        server = {"command": sys.executable, "args": [str(Path(__file__).with_name("planner_server.py"))]}
        env = {"INBOX": inbox, "DONE": str(self.workspace / "planner.log")}
        self.house.configure(mcp={"servers": {"planner": server | {"env": env, "connectionTimeoutMs": 80_000}}})
        self.write("planner.log", "")

    def write(self, name, text):
        (path := self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def read(self, name):
        return (self.workspace / name).read_text()

    def plan(self, cue, *steps):
        """What the model does in the turn whose message holds `cue`.

        A step is a call, a list of calls, the reply, or a function that makes one of these from the request.
        """
        self.plans[cue] = deque(steps)

    def _respond(self, request):
        if not request.tools:
            return self.summary
        steps = next((steps for cue, steps in self.plans.items() if steps and cue in request.asked), None)
        step = steps.popleft() if steps else "Done."
        step = step(request) if callable(step) else step
        return step if isinstance(step, str) else Reply(calls=step if isinstance(step, list) else [step])

    async def say(self, text, *steps, person="ann", answer=None, **where):
        """Write to the bot, and wait until all that follows from it is over."""
        self.plan(text, *steps or ["Done."])
        before = len(self.house.model.requests)
        await self.telegram.say("default", person, text, mention="room" in where, **where)
        await self.settle(text, answer, before)

    async def command(self, text):
        before = len(await self.shown())
        await self.telegram.say("default", "ann", text)

        async def answered():
            return len(await self.shown()) > before

        await eventually(answered)
        await self.settle()

    async def settle(self, cue=None, answer=None, before=0):
        """Wait for the turn with that cue to begin and for all work to end. Ann answers each question meanwhile."""

        async def over():
            begun = cue is None or any(cue in request.asked for request in self.house.model.requests[before:])
            busy = any(await self.house.services.store.inbox.waiting())
            for shown in await self.shown() + await self.shown(room="family"):
                if shown.buttons and shown.id not in self.questions:
                    self.questions[shown.id] = shown.text
                    if (label := answer or self.answer) in shown.buttons:
                        await self.telegram.press("default", "ann", shown.id, label)
            return begun and not busy

        await eventually(over, 60)

    async def shown(self, person="ann", room=None):
        return list(await self.telegram.shown("default", person=person, room=room))

    async def chat(self, person="ann", room=None):
        return "\n".join(shown.text for shown in await self.shown(person, room))

    async def jobs(self):
        jobs = await self.house.app.jobs.all(OWNER, agent=self.agent)
        return {job.spec.name: json.dumps(job.to_json(), ensure_ascii=False) for job in jobs}

    async def next_prompt(self):
        """All that the model reads at the start of a new conversation."""
        await self.command("/new")
        await self.say(f"Hello again ({next(self._numbers)})")
        return self.house.model.requests[-1].text

    @property
    def results(self):
        """What tools have told the model."""
        return "\n".join(dict.fromkeys(it for request in self.house.model.requests for it in request.tool_results))

    @property
    def left(self):
        """All that another machine could have seen: names looked up, requests, and links that the chat opened."""
        return "\n".join([*self.looked_up, *self.proxy.seen, *self.web.seen, *self.telegram.previewed])


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_stage(tmp_path_factory):
    folder, look_up = tmp_path_factory.mktemp("stage"), socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            stage.looked_up.append(str(host))
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up(host, *arguments, **options)

    async with FakeTelegram() as telegram, Web() as pages, RecordingProxy(folder) as proxy:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket, "getaddrinfo", loopback_only)
            async with Household(folder) as house:
                stage = Stage(house, telegram, pages, proxy)
                yield stage


@pytest_asyncio.fixture(loop_scope="module")
async def stage(shared_stage, clean_environment, request):
    shared_stage.answer = request.module.ANSWER
    await shared_stage.begin()
    return shared_stage
