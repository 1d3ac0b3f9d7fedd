"""In a cluster a gateway enters and leaves its services as it gains and loses the lead."""

import asyncio

import pytest

from madang.app.background import running
from madang.channels.contract import Author, Destination, Inbound, Peer, Place
from madang.channels.inbound import processor
from madang.channels.inbound.account import STATUS_RECORDS
from madang.channels.inbound.logged import as_logged
from madang.channels.service import Channels
from madang.core.events import Event, TextDelta
from madang.core.identity import SessionKey
from madang.store.channel_log import ChannelLog
from madang.testing import eventually


@pytest.fixture
async def standby(on_slack, monkeypatch):
    """Starts a gateway that has not entered its channels, and gives what enters them."""
    run = Channels.run
    monkeypatch.setattr(Channels, "run", lambda _: asyncio.sleep(0))
    on_slack.add(streaming={"intervalSeconds": 0.01})
    await on_slack.house.start()
    return lambda: running(run(on_slack.house.app.channels), "channels")


async def test_a_gateway_that_leads_again_answers_what_was_said_in_between(on_slack, standby):
    rig, slack = on_slack, on_slack.service
    async with standby():
        await rig.connected()
        await rig.ask("first")
    await eventually(lambda: not slack.links["default"])
    await slack.say("default", "ann", "<<between>>")
    async with standby():
        await rig.connected()
        assert await rig.ask("second") == ["ack:first", "ack:between", "ack:second"]


async def test_only_the_leading_gateway_shows_previews(on_slack, standby):
    rig, slack = on_slack, on_slack.service
    to = Destination("slack", "default", f"user:{slack.person('ann')}")

    def stream(text):
        rig.house.services.bus.publish(Event(SessionKey("main", "main"), TextDelta(text), text, (), "chat", to))

    stream("heard on standby")
    async with standby():
        await rig.connected()
        stream("heard in the lead")
        await rig.sees("heard in the lead")
    assert slack.ever_shown == ["heard in the lead"]


async def test_a_replaced_gateway_leaves_its_successors_status_alone(on_slack, standby):
    async with standby():
        await on_slack.connected()
        await on_slack.house.services.store.records.put(
            STATUS_RECORDS, "slack:default", {"state": "ready", "startedAt": 1}
        )
    assert (await on_slack.statuses())["default"]["state"] == "ready"


async def test_a_message_that_the_replaced_gateway_stored_last_is_answered(on_slack, monkeypatch):
    rig, slack = on_slack, on_slack.service
    monkeypatch.setattr(processor, "RESUME_SECONDS", 0.05)
    await rig.start()
    services, ann = rig.house.services, slack.person("ann")
    place = Place(slack.workspace.direct(slack.workspace.app("default"), ann), Peer("direct", ann))
    late = Inbound("1.1", place, Author(ann), "<<late>>", services.clock.now())
    await ChannelLog(services.store.db, services.clock).add(as_logged("slack:default", late))
    await rig.sees("ack:late")


async def test_a_killed_gateways_ready_is_not_taken_for_its_successors(on_slack):
    house = on_slack.house
    on_slack.add()
    await on_slack.start(process=True)
    await house.kill()
    on_slack.add(enabled=False)  # so that the successor never gets as far as to connect
    house.configure(gateway={"reload": {"mode": "off"}})
    await house.start()

    on_slack.add(enabled=True)

    status = (await on_slack.statuses())["default"]
    assert status["state"] == "stopped"
    assert status["botName"]
