import json
from dataclasses import dataclass, field

import pytest

from madang.config.home import Home
from madang.config.live import LiveConfig
from madang.config.loading.loader import load_config
from madang.core.events import Notice, Retrying, TextDelta
from madang.core.messages import Text, UserMessage
from madang.core.models import ModelRequest
from madang.models.pool import ModelPool
from madang.system.http import Http
from madang.testing.clock import FakeClock
from madang.testing.model_server import FakeModelServer


class SkippingClock(FakeClock):
    """A sleep ends at once, at the time that it waited for."""

    def __init__(self):
        super().__init__(1000.0)

    async def sleep_until(self, moment):
        self.set(max(self.now(), moment))


@dataclass
class Rig:
    """A real pool and config, with the provider `fake` on a fake server."""

    server: FakeModelServer
    home: Home
    http: Http
    api: str = "openai-completions"
    clock: SkippingClock = field(default_factory=SkippingClock)
    events: list = field(default_factory=list)

    def configure(self, *, env=None, provider=None, defaults=None, entries=None, providers=None, **models):
        fake = {**self.server.provider(self.api), "maxRetries": 0, **(provider or {})}
        config = {
            "models": {"providers": {"fake": {k: v for k, v in fake.items() if v is not None}, **(providers or {})}},
            "agents": {"defaults": {"model": "fake/m"} if defaults is None else defaults},
        }
        config["models"] |= models
        if entries:
            config["agents"]["entries"] = entries
        self.home.config_file.write_text(json.dumps(config))
        environ = {"HOME": str(self.home.path), **(env or {})}
        self.config = load_config(self.home, environ)
        self.pool = ModelPool(LiveConfig(self.config, environ), self.http, self.clock)
        return self

    async def ask(self, *messages, model=None, agent="main", patient=True, **options):
        history = [UserMessage((Text(m),)) if isinstance(m, str) else m for m in messages or ["hi"]]
        request = ModelRequest("You are a test.", history, **options)
        chosen = self.pool.chain(agent, model)[0]
        return await self.pool.reply(agent, chosen, request, self.events.append, patient=patient)

    @property
    def last(self):
        return self.server.requests[-1]

    @property
    def streamed(self):
        return "".join(event.text for event in self.events if isinstance(event, TextDelta))

    @property
    def retries(self):
        return [event.reason for event in self.events if isinstance(event, Retrying)]

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]


@pytest.fixture
async def rig(tmp_path):
    http = Http()
    async with FakeModelServer() as server:
        yield Rig(server, Home(tmp_path, tmp_path / "madang.json"), http).configure()
        await http.close()


@pytest.fixture
def anthropic_rig(rig):
    rig.api = "anthropic-messages"
    return rig.configure()


@pytest.fixture(params=["openai-completions", "anthropic-messages"])
def wired(rig, request):
    """The rig, once on each wire."""
    rig.api = request.param
    return rig.configure()
