import asyncio
from itertools import count

import pytest

from madang.testing import Reply, eventually
from tests.support.callers import callers
from tests.tools.conftest import sites

__all__ = ["callers", "sites"]


class Errands:
    """Runs scripted calls, each errand in a session of its own, and answers what the owner is asked."""

    def __init__(self, callers):
        self.callers, self.house, self._numbers = callers, callers.house, count()

    async def open(self, **config):
        fetch = {"readability": False, "ssrfPolicy": {"allowedHostnames": ["127.0.0.1"]}}
        self.house.configure(tools={"web": {"fetch": fetch}})
        await self.callers.open(**config)

    def script(self, steps, reply="Done."):
        """A step is one call, or a list of the calls of one reply."""
        self.house.model.script(*(Reply(calls=it if isinstance(it, list) else [it]) for it in steps), reply)

    async def run(self, text, *steps, answer="deny", who="owner", **fields):
        """The questions that it met."""
        services = self.callers.services
        self.script(steps)
        source = await self.callers.post(text, who, f"agent:main:errand-{next(self._numbers)}", **fields)
        ended = asyncio.create_task(self.callers.outcome(source))
        asked = []
        while not ended.done():
            await eventually(lambda: ended.done() or self.callers.approvals.pending(services.clock.now()))
            for approval in await self.callers.approvals.pending(services.clock.now()):
                if not approval.run_id.startswith("unattended"):
                    asked.append(await self.house.app.approvals.decide(approval.id, answer, "owner"))
        assert ended.result().status == "ok", ended.result().text
        return asked


@pytest.fixture
def errands(callers):
    return Errands(callers)


@pytest.fixture
async def site(sites):
    site = await sites()
    site.pages["/recipe"] = "<p>Boil the noodles for four minutes.</p>"
    site.recipe = site.url("/recipe")
    site.read = ("web_fetch", {"url": site.recipe})
    return site
