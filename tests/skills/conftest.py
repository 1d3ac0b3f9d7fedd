import asyncio
import json
import uuid

import pytest
from click.testing import CliRunner

from madang.cli.main import cli
from madang.config.loading.loader import load_config
from madang.core.identity import Authority, Route, Sender, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.skills.report import check_skills


class SkilledHousehold:
    """Writes skills into a household, and looks at it as its owner and its guests would."""

    def __init__(self, house):
        self.house = house

    def add(self, name, description="Does a thing.", body="Do it.", *, root=None, front="", needs=None):
        path = (root or self.house.workspace / "skills") / name / "SKILL.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        front += f"\nmetadata: {json.dumps({'openclaw': needs})}" if needs else ""
        path.write_text(f"---\nname: {name}\ndescription: {description}\n{front}\n---\n{body}\n")
        return path

    def crowd(self, count):
        for number in range(count):
            self.add(f"ledger-{number}", f"Reconciles ledger {number} against statements. " + "Filler. " * 25)

    def report(self, agent=None):
        return check_skills(load_config(self.house.home, self.house.env), agent)

    def rows(self, agent=None):
        return {row["name"]: row for row in reversed(self.report(agent)["skills"])}

    async def cli(self, *args):
        env = self.house.env | {"MADANG_HOME": str(self.house.home.path)}
        return await asyncio.to_thread(CliRunner(env=env).invoke, cli, ["skills", *args], catch_exceptions=False)

    async def json(self, *args):
        return json.loads((await self.cli(*args, "--json")).stdout)

    @property
    def last(self):
        return next(request for request in reversed(self.house.model.requests) if request.tools)

    async def as_guest(self, text):
        authority = Authority("channel", False, "person:chat:guest", Sender("chat", "default", "guest"))
        route = Route(SessionKey("main", "chat:direct:guest"), "default")
        message = Input(uuid.uuid4().hex, route, (Text(text),), authority)
        await self.house.services.runtime.receive(message)
        return (await asyncio.wait_for(self.house.services.runtime.result(message.source_id), 90)).outcome

    async def call(self, tool, *, guest=False, agent=None, session=None, **arguments):
        text = f"[[tool {tool} {json.dumps(arguments, default=str)}]]"
        await (self.as_guest(text) if guest else self.house.say(text, agent=agent, session=session))
        return self.last.tool_results[-1]


@pytest.fixture
def skilled(house):
    return SkilledHousehold(house)
