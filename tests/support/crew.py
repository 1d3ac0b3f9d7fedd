import asyncio
import json

import pytest

from madang.testing import eventually


class Crew:
    """Two personas on one project, and a model that holds back any reply whose request says HOLD."""

    def __init__(self, house):
        self.house, self.release = house, asyncio.Event()
        house.model.responder = self._respond
        self.project = house.folder / "vault"
        self.project.mkdir()
        entries = {"main": {"default": True}, "pm": {"name": "Manager"}}
        house.configure(agents={"defaults": {"cwd": str(self.project)}, "entries": entries})

    async def _respond(self, request):
        if request.asked.rstrip().endswith("HOLD"):
            await self.release.wait()

    @staticmethod
    def call(name, /, **arguments):
        return f"[[tool {name} {json.dumps(arguments, ensure_ascii=False)}]]"

    def pair(self, **more):
        self.house.configure(tools={"agentToAgent": {"allow": ["main", "pm"], **more}})

    def document(self, agent, part, text):
        self.house.configure(agents={"entries": {agent: {part: f"{part}.md"}}})
        return self.house.write(f"{part}.md", text, agent)

    async def result_of(self, text, **fields):
        """The last tool result of the turn that this message starts."""
        answer = await self.house.say(f"{text} <<own>>", **fields)
        assert answer.text == "ack:own"
        return next(r for r in reversed(self.house.model.requests) if "<<own>>" in r.asked).tool_results[-1]

    async def asked(self, ending):
        return await self.house.model.wait_for(lambda request: request.asked.rstrip().endswith(ending))

    async def quiet(self, store=None):
        inbox = (store or self.house.services.store).inbox

        async def empty():
            return not any((await inbox.depth()).values())

        await eventually(empty)

    async def reports(self, store=None):
        store = store or self.house.services.store
        runs = await store.runs.recent(trigger="report", limit=100)
        return [input.text for run in reversed(runs) for input in await store.runs.inputs(run.id)]


@pytest.fixture
def crew(house):
    return Crew(house)
