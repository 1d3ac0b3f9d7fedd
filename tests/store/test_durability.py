"""What a power cut would keep: nothing is done or answered on the strength of a write that is not yet flushed."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from madang.core.errors import StorageError
from madang.core.identity import Authority, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input, Outcome, RunOptions
from madang.core.tools import ToolContext
from madang.runtime.routing import route_direct
from madang.store.claims import Claims
from madang.testing import eventually
from madang.tools.define import tool
from tests.support.extra_tools import add_tools


class Disk:
    """Follows SQLite's own statements. Flushing one commit flushes all before it."""

    def __init__(self):
        self.unflushed, self.flushes, self._flushing, self._wrote = 0, 0, True, False

    def see(self, sql):
        if sql.startswith("PRAGMA synchronous"):
            self._flushing = sql.endswith("FULL")
        elif sql.startswith(("INSERT", "UPDATE", "DELETE")):
            self._wrote = True
        elif sql == "COMMIT" and self._wrote:
            self._wrote, self.flushes = False, self.flushes + self._flushing
            self.unflushed = 0 if self._flushing else self.unflushed + 1


@pytest.fixture
async def watched(house):
    services, disk = await house.start(), Disk()
    await house.say("what starting writes is over after this")
    await services.store.db.transact(lambda tx: tx.connection.set_trace_callback(disk.see))
    return services, disk


async def test_a_plain_turn_is_flushed_when_accepted_and_when_answered(house, watched):
    services, disk = watched
    seen = []

    async def on_received(_):
        seen.append(disk.flushes)

    services.extensions.intake_listener = SimpleNamespace(received=on_received)
    await house.say("hello")
    assert (seen, disk.flushes, disk.unflushed) == ([1], 2, 0)


async def test_a_tool_runs_only_once_its_intent_is_flushed(house, watched):
    services, disk = watched

    @tool()
    async def probe(ctx: ToolContext) -> str:
        """Says what is not on disk."""
        return f"unflushed={disk.unflushed}"

    async def tools(_):
        return [probe]

    add_tools(services, tools)
    await house.say("[[tool probe {}]]")
    assert "unflushed=0" in str(house.model.requests[-1].body)


async def test_another_backend_acts_only_once_its_run_is_flushed(watched):
    services, disk = watched

    class Probe:
        async def run(self, turn):
            return Outcome("ok", f"unflushed={disk.unflushed}")

    services.extensions.handlers["probe"] = Probe()
    route = route_direct(services.config.current, None, None, matched_by="default")
    input = Input("once", route, (Text("go"),), Authority.of_owner("api"))
    await services.runtime.submit(replace(input, options=RunOptions(backend="probe")))
    assert (await services.runtime.result("once")).outcome.text == "unflushed=0"


async def stored(services):
    window = await services.store.sessions.window(SessionKey("main", "main"))
    return [(item.seq, item.entry.content[0].text) for item in window]


async def test_a_message_is_in_the_transcript_while_the_model_thinks(house):
    services = await house.start()
    house.model.gate.clear()
    sent = await house.post("<<a>>")
    assert await eventually(lambda: stored(services)) == [(0, "<<a>>")]
    house.model.gate.set()
    await house.say("<<a>>", id=sent)
    assert await stored(services) == [(0, "<<a>>"), (1, "ack:a")]


async def test_what_nobody_waited_for_is_stored_by_the_next_commit_or_reported(house, monkeypatch, caplog):
    services = await house.start()

    async def lost(work, failed):
        failed(StorageError("The disk is full."))

    monkeypatch.setattr(services.store.db, "post", lost)
    await house.say("<<a>>")
    await house.say("<<b>>")
    assert await stored(services) == list(enumerate(["<<a>>", "ack:a", "<<b>>", "ack:b"]))
    assert "missing from the spending ledger: The disk is full." in caplog.text


async def test_a_stop_just_as_a_run_is_committed_leaves_it_ended(house, monkeypatch):
    finish, committed = Claims.finish, asyncio.Event()

    async def never_reports_back(*args, **options):
        await finish(*args, **options)
        committed.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(Claims, "finish", never_reports_back)
    await house.start()
    await house.post("<<a>>")
    await committed.wait()
    await house.stop()
    facts = await house.explain()
    assert (facts["status"], facts["text"]) == ("ok", "ack:a")
