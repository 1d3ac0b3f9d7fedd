"""What was missed is answered in order, however slow or long the catch-up and whatever our clock reads."""

import asyncio
import time
from unittest.mock import AsyncMock, Mock

import pytest

from madang.channels.adapters.discord.adapter import DiscordAdapter
from madang.channels.adapters.slack.adapter import SlackAdapter
from madang.channels.contract import AccountSettings, Author
from madang.channels.inbound.catchup import HOLD_SECONDS, CatchUp
from madang.core.errors import MadangError
from madang.testing.channels.discord import FakeDiscord
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.clock import FakeClock


@pytest.mark.parametrize(("fake", "adapter"), [(FakeSlack, SlackAdapter), (FakeDiscord, DiscordAdapter)])
async def test_a_chat_gets_what_it_missed_first_while_the_rest_of_the_catch_up_hangs(house, monkeypatch, fake, adapter):
    monkeypatch.setattr("madang.channels.inbound.catchup.ALONE_AFTER_SECONDS", 0.01)
    async with fake() as service:
        (rig := Rig(house, service)).add()
        await rig.start()
        await rig.ask("before")
        await house.stop()
        await service.say("default", "ann", "<<missed>>")
        monkeypatch.setattr(adapter, "missed", lambda *_: asyncio.Event().wait())
        await rig.start()
        assert await rig.ask("new") == ["ack:before", "ack:missed", "ack:new"]
        await house.stop()


async def test_a_backlog_longer_than_a_page_and_than_the_queues_cap_is_all_read_in_order(house):
    house.configure(messages={"queue": {"mode": "collect", "cap": 3}})
    async with FakeTelegram() as telegram:
        (rig := Rig(house, telegram)).add()
        tags = [f"<<{number}>>" for number in range(105)]
        for tag in tags:
            await telegram.say("default", "ann", tag, fields={"date": int(time.time()) - 3600})
        house.model.responder = lambda request: "Done." if tags[-1] in request.asked else "Go on."
        await rig.start()
        shown = await rig.sees("Done.")
        await house.stop()
    assert {each.text for each in shown} <= {"Go on.", "Done."}
    assert [word for word in house.model.requests[-1].text.split() if word in tags] == tags


@pytest.mark.parametrize("fake", [FakeTelegram, FakeDiscord])
async def test_a_missed_message_is_not_too_old_because_our_clock_is_days_ahead(house, fake):
    clock = FakeClock(time.time() + 3 * 86400)
    async with fake() as service:
        (rig := Rig(house, service)).add()
        await house.start(clock)
        await rig.connected()
        await house.stop()
        await service.say("default", "ann", "<<missed>>")
        await house.start(clock)
        await rig.sees("ack:missed")
        await house.stop()


async def test_a_link_that_keeps_dropping_does_not_renew_the_wait_for_an_unreadable_history(monkeypatch):
    loop, passed, tries = asyncio.get_running_loop(), [0], asyncio.Queue()
    real = loop.time
    monkeypatch.setattr(loop, "time", lambda: real() + passed[0])

    async def missed(*_):
        tries.put_nowait(None)
        raise MadangError("The history is closed.")

    services = Mock(store=AsyncMock(), clock=FakeClock())
    services.store.records.update.return_value = {"bot": "me", "first": 1, "until": 2}
    catch_up = CatchUp(services, Mock(now=time.time, settings=AccountSettings()))
    holding = []
    for _ in range(3):
        while not tries.empty():
            tries.get_nowait()
        await catch_up.begin(Mock(missed=missed), Author("me", "Me"))
        await tries.get()
        passed[0] += 0.4 * HOLD_SECONDS
        holding.append(catch_up.holding)
        await catch_up.link_lost()
    assert holding == [True, True, False]
