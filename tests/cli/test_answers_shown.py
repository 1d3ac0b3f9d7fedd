"""A screen that cannot take text back shows an answer beside a tool call once."""

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import DummyInput
from prompt_toolkit.output import DummyOutput

from madang.cli import acp_server
from madang.cli.chat import screen
from madang.config.loading.loader import load_config
from madang.core.identity import Route, SessionKey
from madang.testing.model_server import Reply

ANSWER = "The capital of Australia is Canberra."


@pytest.fixture(params=[("memory_note", "Noted."), ("memory_note", "NO_REPLY"), ("no_such_tool", "Noted.")], ids=str)
async def scripted(request, house):
    tool, closing = request.param
    house.model.script(Reply(ANSWER, calls=[(tool, {"text": "Asked about Australia"})]), closing)
    await house.start()


async def test_in_the_terminal(house, scripted, capsys, monkeypatch):
    monkeypatch.setattr(screen, "_Keyboard", lambda _: DummyInput())
    with create_app_session(output=DummyOutput()):
        chat = screen.ChatScreen(load_config(house.home, house.env), house.link, Route(SessionKey("main", "main"), ""))
        for update in (await house.say("What is the capital?")).updates:
            chat._on_update(update)

    assert capsys.readouterr().out.count(ANSWER) == 1


async def test_in_an_editor(house, scripted):
    class Editor:
        shown = ""

        async def session_update(self, session_id, update):
            if update.session_update == "agent_message_chunk":
                self.shown += update.content.text

    view = acp_server._View(editor := Editor(), "session")
    answer = await house.say("What is the capital?")
    for update in answer.updates:
        await view.show(update)
    await view.conclude(answer.text)

    assert editor.shown.count(ANSWER) == 1
