import json
import uuid

import pytest

from madang.config.loading.loader import load_config
from madang.core.identity import Authority, Route, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.memory.scope import MemoryScope
from madang.memory.search import Memory
from madang.system.http import Http
from madang.testing.clock import FakeClock


class TickingClock(FakeClock):
    """No two readings are equal."""

    def now(self):
        self.advance(0.001)
        return super().now()


@pytest.fixture
def clock():
    return TickingClock("2026-03-14T20:00:00Z")  # already the 15th in Seoul


@pytest.fixture
def reader(house):
    return lambda agent="main", audience="owner": MemoryScope(load_config(house.home, house.env), agent, audience)


@pytest.fixture
async def search(reader, clock):
    http = Http()
    async with Memory(http, clock) as memory:
        yield lambda query, **who: memory.search(reader(**who), query)
    await http.close()


@pytest.fixture
def speak(house):
    """Says something before an audience, with the owner's rights, so that only the audience can be what refuses."""

    async def speak(text, audience="owner", agent="main", session=None, origin="channel"):
        route = Route(SessionKey(agent, session or audience), "default")
        input = Input(uuid.uuid4().hex, route, (Text(text),), Authority(origin, owner=True, audience=audience))
        await house.services.runtime.receive(input)
        return (await house.services.runtime.result(input.source_id)).outcome

    return speak


@pytest.fixture
def use(house, speak):
    """Has the model call a tool, and gives the result that the model was sent."""

    async def use(name, arguments, **who):
        await speak(f"[[tool {name} {json.dumps(arguments, ensure_ascii=False)}]]", **who)
        return house.model.requests[-1].tool_results[-1]

    return use
