"""`madang acp`, driven by acpx and by the official SDK."""

import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import acp
import pytest
from acp import schema

from madang.system.children import child
from madang.testing import Reply
from madang.testing.backends import clean_env, program


async def acpx(house, *args):
    argv = [
        program("acpx"),
        "--agent",
        f"{sys.executable} -m madang acp --agent juno",
        "--format",
        "quiet",
        "--ttl",
        "120",  # also how long its queue owner waits for the first prompt
    ]
    async with child([*argv, *args], cwd=house.workspace, env=house.env | clean_env(house.folder)) as process:
        out, err = await asyncio.wait_for(process.communicate(), 90)
    return out.decode().strip() or err.decode()


async def end_queue_owner(processes):
    [owner] = processes.matching("__queue-owner")
    os.kill(owner, signal.SIGTERM)
    await processes.gone()


async def test_acpx_holds_a_conversation_with_a_persona(house, processes):
    house.configure(tools={"exec": {"mode": "ask"}})
    house.configure(agents={"entries": {"main": {"default": True}, "juno": {}}})
    soul = house.write("SOUL.md", "SOUL-OF-JUNO", "juno")
    await house.start()

    await acpx(house, "sessions", "new")
    assert await acpx(house, "prompt", "안녕 <<a>>") == "ack:a"
    await end_queue_owner(processes)  # so that the next prompt has to load the session
    touch = f"[[tool exec {json.dumps({'command': 'touch made'})}]]"
    assert await acpx(house, "--approve-all", "prompt", f"{touch} <<b>>") == "ack:b"

    request = house.model.requests[-1]
    assert "SOUL-OF-JUNO" in request.system
    assert "안녕" in request.text
    assert soul.with_name("made").exists()
    await end_queue_owner(processes)


class Editor:
    def __init__(self):
        self.said = []

    async def session_update(self, session_id, update, **_):
        if update.session_update.endswith("message_chunk"):
            self.said.append(update.content.text)

    async def request_permission(self, options, tool_call, **_):
        self.asked = tool_call.title
        [deny] = [option for option in options if option.kind == "reject_once"]
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": deny.option_id})


@asynccontextmanager
async def editor_on(house):
    editor = Editor()
    async with acp.spawn_agent_process(editor, sys.executable, "-m", "madang", "acp", env=house.env) as (agent, _):
        await agent.initialize(protocol_version=1)
        yield editor, agent


def text(words):
    return [schema.TextContentBlock(type="text", text=words)]


async def test_an_editor_can_deny_cancel_see_errors_and_reload_with_no_gateway_running(house):
    house.configure(tools={"exec": {"mode": "ask"}})
    async with editor_on(house) as (editor, agent):
        session = (await agent.new_session(cwd=str(house.folder))).session_id
        await agent.prompt(session, text('[[tool exec {"command": "touch made"}]] <<a>>'))
        assert "touch made" in editor.asked
        assert not (house.workspace / "made").exists()
        assert "".join(editor.said) == "ack:a"

        house.model.script(Reply("RAW-ERROR", status=401), Reply("never ends", hold=asyncio.Event()))
        with pytest.raises(acp.RequestError):
            await agent.prompt(session, text("fails"))
        turn = asyncio.create_task(agent.prompt(session, text("SLOW")))
        await house.model.wait_for(lambda request: "SLOW" in request.asked)
        await agent.cancel(session)
        assert (await turn).stop_reason == "cancelled"
        assert "RAW-ERROR" not in "".join(editor.said)

        editor.said.clear()
        await agent.load_session(cwd=str(house.folder), session_id=session)
        assert editor.said[1] == "ack:a"
        with pytest.raises(acp.RequestError, match="not found"):
            await agent.prompt("agent:other:main", text("hi"))
