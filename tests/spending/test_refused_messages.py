"""What the owner, a guest and the model learn when a call does not fit under a cap."""

from madang.core.messages import Usage
from madang.testing.model_server import Reply


async def refused_once(callers, house):
    house.live_at_midday()
    house.model.responder = lambda _: Reply("ok", usage=Usage(49_900, 10))
    await callers.open(budget={"dailyTokens": 50_000})
    await callers.say("first")
    return await callers.say("order the sofa", "guest")


async def test_the_owner_hears_that_it_did_not_fit_and_a_guest_hears_no_setting(callers, house):
    assert "budget." not in (await refused_once(callers, house)).text
    await callers.until_sent("budget.dailyTokens has refused a call that did not fit: 49,910 tokens of")
