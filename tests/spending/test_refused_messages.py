"""What the owner, a guest and the model learn when a call does not fit under a cap."""

import pytest

from madang.core.messages import Usage
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.model_server import Reply


@pytest.fixture
async def refused(house):
    """Bob, a guest, has asked for something with 90 tokens left."""
    house.live_at_midday()
    house.configure(budget={"dailyTokens": 50_000})
    house.model.script(Reply("costly", usage=Usage(49_900, 10)))
    async with FakeTelegram() as service:
        rig = Rig(house, service)
        rig.add()
        await rig.start()
        for person, text, answer in (("ann", "hello", "costly"), ("bob", "order the sofa", "spending cap")):
            await service.say("default", person, text)
            await rig.sees(answer, person=person)
        yield rig
        await house.stop()


async def test_the_owner_hears_that_it_did_not_fit_and_a_guest_hears_no_setting(refused):
    await refused.sees("budget.dailyTokens has refused a call that did not fit: 49,910 tokens of 50,000")
    assert "budget." not in (await refused.sees("spending cap", person="bob"))[-1].text


async def test_the_model_later_sees_that_the_message_was_refused(refused, house):
    await house.stop()
    house.configure(budget={"dailyTokens": 500_000})
    await refused.start()
    await refused.ask("later", person="bob")
    *_, asked, answer, _ = house.model.requests[-1].body["messages"]
    assert "order the sofa" in str(asked)
    assert "Refused here" in str(answer)
