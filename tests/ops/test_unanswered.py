import asyncio

import pytest

from madang.channels.inbound.unanswered import about, silences
from madang.config.loading.loader import load_config
from madang.core.delivery import DeliveryError
from madang.ops.doctor import examine
from madang.store import open_store
from madang.testing import Reply, eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram


@pytest.fixture
async def rig(house):
    async with FakeTelegram() as service:
        house.configure(messages={"queue": {"mode": "followup"}})
        rig = Rig(house, service)
        rig.add(rooms=["lounge"])
        await rig.start()
        yield rig
        await house.stop()


async def silence(house, kind, words=""):
    config = load_config(house.home, house.env)
    async with open_store(config) as store:

        async def look():
            return next((each for each in await silences(config, store, kind=kind) if words in each.reason), None)

        return await eventually(look)


async def test_explain_covers_a_stranger_and_a_missing_mention_before_anything_has_run(rig, house):
    await rig.service.say("default", "ann", "lunch, anyone?", room="lounge")
    assert "mention" in (await silence(house, "skipped")).reason
    await rig.service.say("default", "eve", "a stranger's words")
    await silence(house, "refused")
    last = (await house.cli("explain", "--json")).json
    assert last["runId"] is None
    assert [(each["kind"], each["text"]) for each in last["unanswered"] if each["kind"] != "undelivered"] == [
        ("refused", ""),
        ("skipped", "lunch, anyone?"),
    ]
    await rig.ask("one")
    listed = (await house.cli("explain", "silence")).stdout
    assert "madang pairing approve telegram" in listed
    assert "stranger's words" not in listed
    assert (await house.cli("explain", "--json")).json["unanswered"] == []


async def test_a_duplicate_leads_to_the_run_that_answered_it(rig, house):
    sent = await rig.service.say("default", "ann", "<<once>>")
    await rig.sees("ack:once")
    await rig.service.redeliver("default", sent)
    duplicate = await silence(house, "duplicate", "2 times")
    facts = (await house.cli("explain", duplicate.id, "--json")).json
    assert (facts["runId"], facts["text"]) == (duplicate.run_id, "ack:once")
    assert [each["kind"] for each in facts["unanswered"]] == ["duplicate"]
    assert await about(house.services.config.current, house.services.store, sent) == ([duplicate], duplicate.run_id)


async def test_the_doctor_counts_a_paused_message_that_no_gateway_will_take_up(house):
    house.configure(tools={"exec": {"mode": "ask"}})
    await house.start()
    await house.post('[[tool exec {"command": "touch made"}]]', attended=True)
    await eventually(lambda: house.services.store.runs.recent(state="waiting"))
    await house.stop()
    assert "queue.waiting" in [each.id for each in (await examine(house.home, house.env)).findings]


async def test_a_queued_message_names_what_it_waits_for(house):
    house.configure(messages={"queue": {"mode": "followup"}})
    await house.start()
    house.model.script(Reply("never", hold=asyncio.Event()))
    await house.post("first")
    await house.model.wait_for(1)
    await house.post("second")
    running, queued = await silence(house, "waiting"), await silence(house, "queued")
    assert (queued.text, running.text) == ("second", "first")
    assert running.run_id in queued.reason
    await house.stop()
    assert [each.id for each in (await examine(house.home, house.env)).findings] == ["queue.waiting"]
    assert "No gateway is running" in (await house.cli("explain", queued.id)).stdout


async def test_over_budget_and_chosen_silence(house):
    await house.start()
    house.model.script("NO_REPLY")
    quiet = await house.say("Thanks")
    await house.say("An answered one")
    house.configure(budget={"dailyTokens": 1})
    refused = await house.say("One more")
    found = await silences(house.services.config.current, house.services.store)
    assert [(each.kind, each.run_id) for each in found] == [("budget", refused.run_id), ("silent", quiet.run_id)]
    assert "dailyTokens" in found[0].reason


async def test_a_failed_delivery_is_explained_and_retried_without_a_second_turn(rig, house):
    async def blocked(*_):
        raise DeliveryError("The bot was blocked.", permanent=True)

    senders = house.services.extensions.senders
    working, senders["telegram"] = senders["telegram"], blocked
    await rig.service.say("default", "ann", "<<kept>>")
    await silence(house, "undelivered", "blocked. It is kept; `madang outbox retry 1`")
    senders["telegram"] = working
    assert (await house.cli("outbox", "retry", "--all", "--json")).json == {"queued": [1]}
    house.services.runtime.outbox.wake()
    await rig.sees("ack:kept")

    async def sent():
        return not await house.services.store.outbox.undelivered()

    await eventually(sent)
    again = await house.cli("outbox", "retry", "1")
    assert again.code == 1
    assert "No undelivered message" in again.stderr
    assert len(house.model.requests) == 1
