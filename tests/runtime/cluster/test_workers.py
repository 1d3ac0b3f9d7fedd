import asyncio
import signal
from pathlib import Path

import pytest

from madang.channels.accounts.supervision import STATE_RECORDS
from madang.core.errors import MadangError
from madang.core.events import Notice
from madang.core.identity import SessionKey
from madang.core.messages import AssistantMessage, text_of
from madang.store.approvals import ApprovalStore
from madang.testing import Reply, eventually
from madang.testing.channels.kakao import FakeKakao
from madang.testing.channels.rig import Rig
from tests.support.cluster import Cluster
from tests.support.pictures import HEIC, opened, sent
from tests.support.postgres import PostgresServer


async def test_a_frozen_workers_turn_moves_on_and_what_it_wakes_with_is_refused(house, cluster):
    await house.start()
    frozen = await cluster.spawn_worker()
    house.model.script(Reply("from the frozen one", hold=(hold := asyncio.Event())))
    id = await house.post("<<a>>")
    await house.model.wait_for(1)
    frozen.send_signal(signal.SIGSTOP)
    hold.set()
    await cluster.start_worker()
    assert (await house.say("x", id=id)).text == "ack:a"

    frozen.send_signal(signal.SIGCONT)
    await eventually(lambda: "was taken over" in house.log.read_text())
    entries = [each.entry for each in await cluster.store.sessions.entries(SessionKey("main", "main"))]
    assert [text_of(each.content) for each in entries if isinstance(each, AssistantMessage)] == ["ack:a"]

    async def both_alive():
        return len((await cluster.status())["workers"]) == 2

    await eventually(both_alive)
    frozen.terminate()
    assert await frozen.wait() == 0


async def test_an_agent_is_kept_on_its_worker_and_its_messages_wait_for_it(house, cluster):
    house.configure(agents={"entries": {"main": {"default": True}, "desk": {}}})
    await house.start()
    pinned = await cluster.spawn_worker("--agent", "desk")
    await cluster.start_worker()
    assert (await house.say("<<a>>", agent="desk")).text == "ack:a"
    pinned.terminate()
    await pinned.wait()

    events = house.link.send("<<b>>", id="b", agent="desk")
    notice = await anext(each.update async for each in events if isinstance(each.update, Notice))
    await events.aclose()
    assert "madang worker --agent desk" in notice.text
    assert (await house.say("<<c>>")).text == "ack:c"
    assert len(house.model.requests) == 2
    status = (await house.cli("status")).stdout
    assert all(words in status for words in ("1 waiting", "Pinned: desk", "slots busy, for main", "No worker runs"))

    assert (await house.cli("storage", "unpin", "desk")).code == 0
    assert (await house.say("x", id="b", agent="desk")).text == "ack:b"


async def test_a_worker_without_the_workspace_refuses_the_agent_until_it_appears(house, cluster):
    await house.start()
    house.write("SOUL.md", "the real persona")
    house.workspace.rename(away := house.folder / "unmounted")
    await cluster.start_worker()
    id = await house.post("<<a>>")

    async def reported():
        return any("is missing" in problem for problem in (await cluster.status())["problems"])

    await eventually(reported)
    assert not house.model.requests
    assert not house.workspace.exists()
    away.rename(house.workspace)
    await house.say("x", id=id)
    assert "the real persona" in house.model.requests[0].system


async def test_any_gateway_takes_a_webhook_and_the_channel_moves_when_its_holder_dies(house, cluster):
    async with FakeKakao() as kakao:
        rig = Rig(house, kakao)
        rig.add()
        first = await cluster.spawn_gateway()
        await rig.connected()
        await house.start()
        await cluster.start_worker()
        kakao.gateway_url = house.url
        await rig.ask("relayed")
        assert (await cluster.status())["leader"]["pid"] == first.pid

        before = (await rig.statuses())["default"]["since"]

        async def noted_as_shown():  # a kill before that would rightly repeat the answer
            held = await cluster.store.records.get(STATE_RECORDS, f"kakao:default:held:{kakao.person('ann')}")
            return not held["bubbles"]

        await eventually(noted_as_shown)
        first.kill()

        async def moved():
            lead = (await cluster.status())["leader"]
            since = (await rig.statuses())["default"]
            return lead and lead["url"] == house.url and since["state"] == "ready" and since["since"] > before

        await eventually(moved, pause=0.2)
        assert await rig.ask("direct") == ["ack:relayed", "ack:direct"]
        await house.stop()


async def test_nothing_is_acknowledged_while_the_database_is_away(house, monkeypatch):
    with PostgresServer() as server:
        async with Cluster(house, server.new_database()) as cluster:
            await house.start()
            await cluster.start_worker()
            house.model.gate.clear()
            running = await house.post("<<a>>")
            await house.model.wait_for(1)
            server.crash()
            with monkeypatch.context() as patch:  # only for the outage, as reconnecting may take longer
                patch.setattr("madang.store.postgres.PATIENCE_SECONDS", 0.5)
                house.model.gate.set()
                with pytest.raises(MadangError, match=r"cannot be used.*storage\.url"):
                    await house.post("<<refused>>", session="other")
            server.start()
            assert (await house.say("x", id=running)).text == "ack:a"
            assert (await house.say("<<b>>")).text == "ack:b"
            assert not any("refused" in request.text for request in house.model.requests)
            assert (await cluster.store.inbox.depth()) == {"pending": 0, "running": 0, "paused": 0}


async def test_a_command_runs_its_turn_itself_when_nothing_else_is_up(house, cluster):
    assert (await house.cli("agent", "--message", "<<a>>")).stdout.strip() == "ack:a"


async def test_stop_ends_a_command_that_a_worker_left_running(house, cluster):
    house.configure(tools={"exec": {"mode": "full"}})
    await house.start()
    await cluster.start_worker()
    await house.say('[[tool exec {"command": "echo $$ > pid; exec sleep 600", "background": true}]]')
    pid = await eventually(lambda: (file := house.workspace / "pid").exists() and file.read_text().strip())
    await house.say("/stop")
    await eventually(lambda: not Path("/proc", pid).exists())


async def test_a_message_that_waits_for_a_removed_agent_is_answered(house, cluster):
    house.configure(agents={"entries": {"main": {"default": True}, "desk": {}}})
    await house.start()
    await house.post("<<a>>", agent="desk")
    house.configure(agents={"entries": {"desk": None}})
    await cluster.start_worker()
    (run,) = await eventually(lambda: cluster.store.runs.recent(state="failed"))
    assert "desk" in run.outcome.text


async def test_an_approval_counts_though_its_gateway_died_before_it_woke_the_turn(house, cluster):
    house.configure(approvals={"tools": ["ls"]})
    services = await house.start()
    await cluster.start_worker()
    id = await house.post('[[tool ls {"path": "."}]] <<a>>', attended=True)
    await eventually(lambda: cluster.store.runs.recent(state="waiting"))
    approvals = ApprovalStore(cluster.store.db)
    (asked,) = await approvals.pending(services.clock.now())
    await approvals.decide(asked.id, "allow-once", "api", services.clock.now())
    await eventually(lambda: cluster.store.runs.recent(state="ok"), pause=0.2)
    assert (await house.say("x", id=id)).text == "ack:a"


async def test_a_worker_that_was_struck_off_after_a_long_silence_works_again(house, cluster):
    await house.start()
    await cluster.start_worker()
    await house.say("<<a>>")
    await cluster.store.db.transact(lambda tx: tx.run("DELETE FROM procrastinate_workers"))
    assert (await house.say("<<b>>")).text == "ack:b"


async def test_a_worker_shows_the_picture_that_the_gateway_stored(house, cluster):
    await house.start()
    await cluster.start_worker()
    await house.say("Look", images=sent(HEIC))
    assert [opened(it).size for it in house.model.requests[-1].images] == [(300, 400)]
