"""The gateway's clock is wrong or is set back, while the chat service's is right."""

import asyncio
import time

import pytest

from madang.channels.inbound.catchup import HOLD_SECONDS, CatchUp
from madang.core.delivery import DeliveryError, Outgoing
from madang.core.identity import Authority, Destination, Route, SessionKey
from madang.core.messages import Text
from madang.core.runs import Input
from madang.testing import Reply, eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.testing.clock import FakeClock


@pytest.fixture
def clock():
    return FakeClock(time.time())


@pytest.fixture
async def rig(house, clock):
    async with FakeSlack() as slack:
        (rig := Rig(house, slack)).add()
        await house.start(clock)
        await rig.connected()
        yield rig
        await house.stop()


async def test_a_missed_message_is_fetched_though_our_clock_was_ahead(rig, house, clock):
    await rig.ask("before")
    clock.advance(days=3)
    for tag in ("first", "second"):  # the first catch-up writes a cursor by the wrong clock
        await house.stop()
        await rig.service.say("default", "ann", f"<<{tag}>>")
        await house.start(clock)
        shown = await rig.sees(f"ack:{tag}")
    assert [each.text for each in shown] == ["ack:before", "ack:first", "ack:second"]


async def test_a_post_whose_reply_was_lost_is_found_though_our_clock_is_ahead(rig, house, clock):
    clock.advance(hours=3)
    rig.service.fail_next("lost_reply")
    await rig.ask("once")

    async def all_sent():
        clock.advance(1)
        house.services.runtime.outbox.wake()
        return not await house.services.store.outbox.undelivered()

    await eventually(all_sent)
    assert [each.text for each in await rig.sees("ack:once")] == ["ack:once"]


async def test_a_post_that_backs_off_does_not_wait_for_the_clock_to_come_round_again(house, clock):
    services = await house.start(clock)

    async def send(delivery, _save):
        if delivery.attempts == 1:
            raise DeliveryError("Busy.", retry_after=60)

    async def stored(check):
        services.runtime.outbox.wake()
        return check(await services.store.outbox.get("key"))

    services.extensions.senders["chat"] = send
    await services.runtime.send("key", Destination("chat", "default", "ann"), Outgoing("Hello."))
    await eventually(lambda: stored(lambda post: post.error))
    clock.advance(hours=-3)
    await eventually(lambda: stored(lambda post: post.next_at == pytest.approx(clock.now() + 60, abs=1)))
    clock.advance(61)
    await eventually(lambda: stored(lambda post: post.state == "sent"))


async def test_a_rate_limit_does_not_outlast_a_clock_that_is_set_back(house, clock):
    await house.start(clock)
    house.model.script(Reply(status=429, headers={"Retry-After": "600"}))
    assert (await house.say("<<a>>")).error_kind == "rate_limit"
    clock.advance(hours=-3)
    assert (await house.say("<<b>>")).text == "ack:b"


async def test_a_follow_up_that_failed_is_tried_again_after_the_clock_is_set_back(house, clock):
    services, tries = await house.start(clock), []

    async def settle(input, _result):
        tries.append(input.source_id)
        if len(tries) == 1:
            raise OSError("No space left on device")

    services.extensions.completion_handlers["errand"] = settle
    route = Route(SessionKey("main", "main"), "default")
    await services.runtime.submit(Input("m", route, (Text("Go."),), Authority.of_owner("api"), trigger="errand"))
    await eventually(lambda: tries)
    clock.advance(hours=-3)
    await eventually(lambda: tries == ["m", "m"])


@pytest.mark.parametrize("jump", [630, 3 * 3600])
async def test_a_jump_ahead_does_not_use_up_the_time_of_a_turn_that_resumes(house, clock, jump):
    house.configure(agents={"defaults": {"timeoutSeconds": 600}})
    await house.start(clock)
    house.model.gate.clear()
    message = await house.post("<<a>>")
    await house.model.wait_for(1)
    clock.advance(jump)
    await house.stop()
    house.model.gate.set()
    await house.start(clock)
    assert (await house.say("<<a>>", id=message)).text == "ack:a"


async def test_new_messages_wait_afresh_when_the_link_is_lost_during_a_catch_up(monkeypatch):
    catch_up = CatchUp(None, None)
    catch_up.hold()
    loop = asyncio.get_running_loop()
    real = loop.time
    for passed in (0.75, 1.5):
        monkeypatch.setattr(loop, "time", lambda passed=passed: real() + passed * HOLD_SECONDS)
        assert catch_up.holding
        await catch_up.link_lost()
