"""Commands and sub-agents that outlive a turn which the owner began in a client, not in a chat app."""

import asyncio
import json
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import acp
import pytest
from acp import schema

from madang.core.identity import SessionKey
from madang.store.approvals import ApprovalStore
from madang.testing import eventually, needs

MAIN = SessionKey("main", "main")
GATED = "until [ -e go ]; do sleep 0.05; done; printf '<%s>' '<built>'"


@pytest.fixture
def build(house, crew):
    """A message that starts a command, which ends once the file `go` exists."""
    house.configure(tools={"exec": {"mode": "full"}})
    return f"{crew.call('exec', command=GATED, background=True)} <<began>>"


@pytest.fixture
def spawn(crew):
    """A message that starts a sub-agent, whose command needs approval."""
    return crew.call("sessions_spawn", task=f"{crew.call('exec', command='touch made')} <<kid>>")


async def finish(house, crew):
    (crew.project / "go").touch()
    await house.model.wait_for(lambda request: "<<built>>" in request.asked)
    await crew.quiet()


async def question(house):
    (approval,) = await eventually(lambda: ApprovalStore(house.services.store.db).pending(house.services.clock.now()))
    return approval


async def page(house):
    async with house.http.get(f"{house.url}/api/dashboard/transcript", params={"session": str(MAIN)}) as response:
        return await response.json()


async def write_on_page(house, id, text):
    body = {"id": id, "session": str(MAIN), "text": text}
    async with house.http.post(f"{house.url}/api/dashboard/message", json=body) as response:
        assert response.status == 200


async def complete(house, text, **more):
    body = {"model": "madang", "messages": [{"role": "user", "content": text}], **more}
    async with house.http.post(f"{house.url}/v1/chat/completions", json=body) as response:
        if not more.get("stream"):
            return (await response.json())["choices"][0]["message"]["content"]
        chunks = [json.loads(line[6:]) for line in (await response.text()).splitlines() if line.startswith("data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


async def test_the_dashboard_gets_the_result_of_a_command(house, crew, build):
    await house.start()
    await write_on_page(house, "1", build)
    await house.services.runtime.result("dashboard:1")
    await finish(house, crew)
    assert "ack:built" in json.dumps((await page(house))["items"][-1])


async def test_the_dashboard_shows_a_sub_agents_question_in_the_session_that_began_it(house, crew, spawn):
    house.configure(tools={"exec": {"mode": "ask"}})
    await house.start()
    await write_on_page(house, "1", spawn)
    await question(house)
    assert [each["command"] for each in (await page(house))["approvals"]] == ["touch made"]
    await write_on_page(house, "2", "/approve once")
    await house.model.wait_for(lambda request: "ack:kid" in request.asked)
    assert (crew.project / "made").exists()


async def test_a_client_that_comes_back_is_asked_while_the_parent_waits_for_a_grandchild(house, crew, spawn):
    house.configure(tools={"exec": {"mode": "ask"}})
    house.configure(agents={"defaults": {"subagents": {"maxSpawnDepth": 2}}})
    await house.start()
    await house.post(crew.call("sessions_spawn", task=spawn) + crew.call("subagents", action="wait"), attended=True)
    approval = await question(house)
    async with aclosing(house.link.later(MAIN, "now")) as events:
        assert [event.update.token async for event in events] == [approval.id]


@pytest.mark.parametrize("stream", [False, True])
async def test_an_api_caller_gets_the_result_once_ahead_of_its_next_answer(house, crew, build, stream):
    await house.start()
    assert await complete(house, build, user="me", stream=stream) == "ack:began"
    await finish(house, crew)
    assert await complete(house, "<<next>>", user="me", stream=stream) == "ack:built\n\nack:next"
    assert await complete(house, "<<last>>", user="me", stream=stream) == "ack:last"


async def test_the_result_for_an_api_caller_with_no_session_goes_to_the_main_session(house, crew, build):
    await house.start()
    await complete(house, build)
    await finish(house, crew)

    async def shown():
        return "ack:built" in json.dumps(await page(house))

    assert await eventually(shown)


async def test_a_script_is_told_what_is_left_and_gets_the_result_with_its_next_message(house, crew, build):
    await house.start()
    first = await house.cli("agent", "-m", build)
    assert first.stdout == "ack:began\n"
    assert "1 command(s) are not done" in first.stderr
    await finish(house, crew)
    assert (await house.cli("agent", "--json", "-m", "hello")).json["later"] == ["ack:built"]


@pytest.mark.parametrize("args", [("agent", "-m", "-"), ("chat",)])
async def test_with_no_gateway_the_terminal_stays_for_a_command_that_leaving_would_end(house, crew, build, args):
    running = asyncio.create_task(house.cli(*args, stdin=build))
    await house.model.wait_for(2)
    await asyncio.sleep(0.3)
    (crew.project / "go").touch()
    assert (await running).stdout == "ack:began\nack:built\n"


@pytest.mark.parametrize("ending", ["stop", "kill"])
async def test_a_command_that_ended_with_the_gateway_is_reported_after_the_restart(house, crew, build, ending):
    await (house.spawn() if ending == "kill" else house.start())
    await house.say(build)
    await getattr(house, ending)()
    await house.start()
    assert await house.model.wait_for(lambda request: "because the gateway stopped" in request.asked)


class Editor:
    def __init__(self):
        self.said = ""

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said += update.content.text

    async def request_permission(self, **_):
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": "once"})


@asynccontextmanager
async def editor_on(house):
    editor = Editor()
    async with acp.spawn_agent_process(editor, sys.executable, "-m", "madang", "acp", env=house.env) as (agent, _):
        await agent.initialize(protocol_version=1)
        yield editor, agent


async def test_an_editor_is_asked_for_a_sub_agent_and_gets_its_result(house, crew, spawn):
    house.configure(tools={"exec": {"mode": "ask"}})
    house.model.responder = lambda request: "The kid is done." if "ack:kid" in request.asked else None
    await house.start()
    async with editor_on(house) as (editor, agent):
        session = (await agent.new_session(cwd=str(house.folder))).session_id
        await agent.prompt(session, [schema.TextContentBlock(type="text", text=spawn)])
        await eventually(lambda: "The kid is done." in editor.said)
    assert (crew.project / "made").exists()


async def test_an_editor_that_was_closed_gets_the_result_once(house, crew, build):
    await house.start()
    await house.say(build)
    await finish(house, crew)
    async with editor_on(house) as (editor, agent):
        await agent.load_session(cwd=str(house.folder), session_id=str(MAIN))
        await eventually(lambda: "ack:built" in editor.said)
        await agent.prompt(str(MAIN), [schema.TextContentBlock(type="text", text="<<next>>")])
    assert editor.said.count("ack:built") == 1


async def test_the_chat_screen_opens_with_what_came_while_it_was_closed(house, crew, build, spawn):
    tmux = [needs.program("tmux"), "-u", "-f", "/dev/null", "-S", str(house.folder / "tmux")]

    def run(*args):
        return subprocess.run([*tmux, *args], env=house.env, capture_output=True, text=True).stdout

    await house.start()
    await house.say(build)
    await finish(house, crew)
    house.configure(tools={"exec": {"mode": "ask"}})
    await house.say(spawn, attended=True)
    approval = await question(house)
    run("new-session", "-d", "-x", "200", "-y", "60", sys.executable, "-m", "madang", "chat")
    try:
        await eventually(lambda: f"/approve {approval.id} once" in run("capture-pane", "-p"))
        assert run("capture-pane", "-p").count("ack:built") == 1
    finally:
        run("kill-server")


async def test_a_command_that_outlives_a_sub_agent_reports_to_its_parent(house, crew, build):
    await house.start()
    await house.say(crew.call("sessions_spawn", task=build))
    await house.model.wait_for(lambda request: "ack:began" in request.asked)
    await finish(house, crew)
    assert "ack:built" in json.dumps((await page(house))["items"][-1])


async def test_a_sub_agents_question_names_its_task(house, crew):
    house.configure(tools={"exec": {"mode": "ask"}})
    await house.start()
    message = crew.call("sessions_spawn", task=crew.call("exec", command="touch made"), label="tidy `up`")
    await write_on_page(house, "1", message)
    await question(house)
    assert "for a sub-agent with the task `tidy 'up'`" in (await house.cli("approvals")).stdout
