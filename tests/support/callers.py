import asyncio
import json
import re
import uuid

import pytest

from madang.core.identity import Authority, Destination, Route, Sender, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.store.approvals import ApprovalStore
from madang.testing.household import eventually


class Callers:
    """Drives a household as people in a chat would, and keeps what the gateway sends them."""

    def __init__(self, house):
        self.house, self.sent = house, []

    async def open(self, clock=None, **config):
        self.house.configure(config)
        self.services = await self.house.start(clock)
        self.services.extensions.senders["chat"] = self._deliver
        self.approvals = ApprovalStore(self.services.store.db)

    async def _deliver(self, delivery, _save):
        self.sent.append(delivery)

    def texts(self, part=""):
        return [delivery.message.text for delivery in self.sent if part in delivery.message.text]

    async def until_sent(self, part):
        return await eventually(lambda: next((it.message for it in self.sent if part in it.message.text), None))

    def job_id(self):
        return re.search(r"job (\w{8})", self.result)[1]

    @staticmethod
    def marker(name, **arguments):
        return f"[[tool {name} {json.dumps(arguments)}]]"

    async def post(self, text, who="owner", session=None, *, authority=None, **fields):
        owner = who == "owner"
        audience = "owner" if owner else f"person:chat:{who}"
        authority = authority or Authority("channel", owner, audience, Sender("chat", "default", who))
        route = Route(SessionKey.parse(session or f"agent:main:chat:direct:{who}"), "default")
        fields.setdefault("destination", Destination("chat", "default", who))
        message = Input(uuid.uuid4().hex, route, (Text(text),), authority, **fields)
        await self.services.runtime.receive(message)
        return message.source_id

    async def outcome(self, source_id):
        return (await asyncio.wait_for(self.services.runtime.result(source_id), 90)).outcome

    async def say(self, *args, **fields):
        return await self.outcome(await self.post(*args, **fields))

    @property
    def result(self):
        """The last tool result that the model was sent."""
        return self.house.model.requests[-1].tool_results[-1]

    async def call(self, name, who="owner", *, authority=None, session=None, **arguments):
        await self.say(self.marker(name, **arguments), who, session, authority=authority)
        return self.result

    async def question(self):
        (approval,) = await eventually(lambda: self.approvals.pending(self.services.clock.now()))
        await eventually(lambda: self.services.store.runs.recent(session=approval.session, state="waiting"))
        return approval


@pytest.fixture
def callers(house):
    return Callers(house)
