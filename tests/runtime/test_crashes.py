"""A real gateway process is killed at each stage of a turn."""

import asyncio
import textwrap

import pytest

from madang.config.loading.loader import load_config
from madang.core.errors import StaleClaimError
from madang.core.identity import Authority, Route, SessionKey
from madang.core.messages import Text, UserMessage
from madang.core.runs import Input
from madang.store import open_store
from madang.testing import Reply, eventually

PLUGIN = '''
    import asyncio, os, signal
    from pathlib import Path
    from madang.core.tools import ToolContext
    from madang.tools.define import tool

    @tool()
    async def mark(ctx: ToolContext, name: str, hang: bool = False) -> str:
        """Leave a mark that shows how often this ran."""
        with (Path.home() / "marks").open("a") as file:
            file.write(name + "\\n")
        if hang:
            await asyncio.Event().wait()
        return "marked " + name

    @tool(repeatable=True)
    async def crash(ctx: ToolContext) -> str:
        """End the process."""
        os.kill(os.getpid(), signal.SIGKILL)

    tools = (mark, crash)
'''

# Ends the process just before, or just after, the nth commit that writes to a turn's tables.
SABOTAGE = """
    import os, signal, sqlite3
    connect, left = sqlite3.connect, int(os.environ.get("DIE_AT_EDGE", 0))

    class Mortal(sqlite3.Connection):
        wrote = False

        def execute(self, sql, *params):
            self.wrote |= sql.startswith(("INSERT INTO inbox", "INSERT INTO runs", "UPDATE runs"))
            edges = sql == "COMMIT" and self.wrote
            edges and self.edge()
            cursor = super().execute(sql, *params)
            if edges:
                self.wrote = False
                self.edge()
            return cursor

        def edge(self):
            global left
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sqlite3.connect = lambda *args, **options: connect(*args, **options, factory=Mortal)
"""


@pytest.fixture
def marks(house):
    """Installs a tool plugin as a third party would, and gives the marks that its tool has left."""
    site = house.folder / "site"
    (info := site / "marks-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: marks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[madang.tools]\nmarks = marks:tools\n")
    (site / "marks.py").write_text(textwrap.dedent(PLUGIN))
    (site / "sitecustomize.py").write_text(textwrap.dedent(SABOTAGE))
    house.env["PYTHONPATH"] = str(site)
    (file := house.folder / "marks").touch()
    return lambda: file.read_text().split()


async def answered(house, message_id):
    """Waits by reading the store alone, so that nothing prompts the gateway."""
    async with open_store(load_config(house.home, house.env)) as store:
        return (await eventually(lambda: store.inbox.result(f"api:{message_id}"))).outcome


# A turn with one tool call waits for six commits: accept, claim, call, intent, result, and the reply with the outcome.
# Its message is stored between edges 4 and 6.
@pytest.mark.parametrize("edge", range(1, 13))
async def test_a_kill_at_any_commit_loses_and_repeats_nothing(house, marks, edge):
    text = '[[tool mark {"name": "once"}]] <<a>>'
    house.env["DIE_AT_EDGE"] = str(edge)
    await house.spawn()
    sending = asyncio.create_task(house.say(text, id="m"))
    await asyncio.wait_for(house.process.wait(), 60)
    sending.cancel()
    del house.env["DIE_AT_EDGE"]
    await house.spawn()
    if edge == 1:  # never acknowledged, so it is the sender who tries again
        await house.say(text, id="m")
    assert (await answered(house, "m")).text == "ack:a"

    assert (await house.say("<<b>>")).text == "ack:b"
    history = house.model.requests[-1]
    assert [role for role, _ in history.messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert marks() == ([] if edge == 8 else ["once"])
    assert ("outcome is unknown" if edge in (8, 9) else "marked once") in history.tool_results[0]
    assert not house.model.rejected


async def test_running_and_queued_turns_resume_unprompted_and_in_order(house):
    await house.spawn()
    house.model.gate.clear()
    ids = [await house.post(f"<<{tag}>>") for tag in "abc"]
    await house.model.wait_for(1)
    await house.kill()
    house.model.gate.set()
    await house.spawn()
    assert [(await answered(house, id)).text for id in ids] == ["ack:a", "ack:b", "ack:c"]
    said = [text[-5:] for _, text in house.model.requests[-1].messages]
    assert said == ["<<a>>", "ack:a", "<<b>>", "ack:b", "<<c>>"]


async def test_a_kill_in_a_tool_repeats_neither_it_nor_the_finished_call_before_it(house, marks):
    house.model.script(Reply(calls=[("mark", {"name": "done"}), ("mark", {"name": "cut", "hang": True})]))
    await house.spawn()
    message = await house.post("<<a>>")
    await eventually(lambda: "cut" in marks())
    await house.kill()
    await house.spawn()
    assert (await answered(house, message)).text == "ack:a"
    assert marks() == ["done", "cut"]
    done, cut = house.model.requests[-1].tool_results
    assert done == "marked done"
    assert "outcome is unknown" in cut


async def test_a_waiting_client_gets_its_answer_across_a_kill_in_mid_stream(house):
    house.model.script(Reply(text="never to be finished", hold=asyncio.Event()))
    await house.spawn()
    events = house.link.send("<<a>>")
    while (await anext(events)).update.type != "text":
        pass
    await house.kill()
    await house.spawn()
    assert [event async for event in events][-1].update.text == "ack:a"


async def test_an_input_that_keeps_crashing_is_parked_and_its_neighbours_are_not(house, marks):
    calm = asyncio.Event()
    house.model.responder = lambda request: Reply(text="fine", hold=calm) if "bystander" in request.text else None
    await house.spawn()
    bystander = await house.post("bystander", session="other")
    house.model.gate.clear()
    poison, after = await house.post("[[tool crash {}]]"), await house.post("<<after>>")
    house.model.gate.set()
    for crash in range(5):
        await asyncio.wait_for(house.process.wait(), 60)
        if crash == 1:
            calm.set()
        await house.spawn(wait=crash == 4)
    parked = await answered(house, poison)
    assert parked.status == "parked"
    assert "madang explain" in parked.text
    assert (await answered(house, after)).text == "ack:after"
    assert (await answered(house, bystander)).text == "fine"
    assert "Parked: a message in agent:main:main" in (await house.cli("status")).stdout


async def test_a_second_gateway_on_the_same_state_is_refused(house):
    await house.spawn()
    second = await house.cli("gateway", "run")
    assert second.code == 1
    assert f"process {house.process.pid}" in second.stderr
    assert "Traceback" not in second.stderr
    assert (await house.say("<<a>>")).text == "ack:a"


async def test_sigterm_lets_a_running_turn_finish(house):
    await house.spawn()
    house.model.gate.clear()
    saying = asyncio.create_task(house.say("<<a>>"))
    await house.model.wait_for(1)
    house.process.terminate()
    await eventually(lambda: "Stopping" in house.log.read_text())
    house.model.gate.set()
    assert (await saying).text == "ack:a"
    assert await asyncio.wait_for(house.process.wait(), 60) == 0


async def test_a_holder_that_lost_its_claim_cannot_commit(house):
    key = SessionKey("main", "main")
    async with open_store(load_config(house.home, house.env)) as store:
        await store.inbox.accept(Input("m", Route(key, "default"), (Text("hi"),), Authority.of_owner("api")))
        frozen, current = [await store.claims.take(key, lambda *_: False) for _ in range(2)]
        with pytest.raises(StaleClaimError):
            await store.claims.append(frozen, [UserMessage((Text("stale"),))])
        await store.claims.append(current, [UserMessage((Text("fresh"),))])
        assert [item.entry.content[0].text for item in await store.sessions.window(key)] == ["fresh"]


async def test_a_database_from_a_newer_release_or_a_damaged_one_is_refused_plainly(house):
    async with open_store(load_config(house.home, house.env)) as store:
        await store.db.transact(lambda tx: tx.run("INSERT INTO migrations VALUES ('9999_future', 0)"))
    newer = await house.cli("sessions")
    house.home.database.write_bytes(b"not a database" * 100)
    damaged = await house.cli("sessions")
    assert (newer.code, damaged.code) == (1, 1)
    assert "newer Madang" in newer.stderr
    assert "madang doctor --fix" in damaged.stderr
