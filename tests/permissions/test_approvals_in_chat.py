import pytest

from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.testing.channels.telegram import FakeTelegram

COMMAND = "echo a _b_ '<c> & d' >> made"
ASK = f'[[tool exec {{"command": "{COMMAND}"}}]] <<done>>'


@pytest.fixture(params=[FakeSlack, FakeTelegram])
async def rig(request, house):
    async with request.param() as service:
        rig = Rig(house, service)
        rig.add()
        yield rig
        await house.stop()


async def question(rig, **where):
    (shown,) = [each for each in await rig.sees(lambda each: each.buttons, **where) if each.buttons]
    assert COMMAND in shown.text
    return shown


async def test_an_approval_is_given_by_button_after_the_gateway_was_killed(rig, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    await rig.start(process=True)
    await rig.service.say("default", "ann", ASK)
    asked = await question(rig)
    await house.kill()
    await rig.start()
    assert not (house.workspace / "made").exists()

    await rig.service.press("default", "ann", asked.id, "Allow once")
    await rig.sees("ack:done")
    assert (house.workspace / "made").read_text() == "a _b_ <c> & d\n"
    assert len(house.model.requests) == 2


async def test_a_colleagues_command_goes_to_the_owners_direct_chat(rig, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    house.configure(tools={"trusted": [f"{rig.service.channel}:{rig.service.person('bob')}"]})
    await rig.start()
    await rig.ask("hello")
    await rig.service.say("default", "bob", ASK)
    asked = await question(rig)
    assert not any(each.buttons for each in await rig.sees("Waiting for an owner", person="bob"))
    await rig.service.press("default", "ann", asked.id, "Deny")
    await rig.sees("ack:done", person="bob")
    assert "denied" in house.model.requests[-1].tool_results[-1]
    assert not (house.workspace / "made").exists()


async def test_a_button_in_a_room_obeys_only_the_owner(rig, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    rig.add(rooms=["ops"])
    await rig.start()
    await rig.service.say("default", "ann", ASK, room="ops", mention=True)
    asked = await question(rig, room="ops")
    await rig.service.press("default", "bob", asked.id, "Allow once")
    await rig.sees("ownerAllowFrom", room="ops")
    assert not (house.workspace / "made").exists()
    await rig.service.press("default", "ann", asked.id, "Allow once")
    await rig.sees("ack:done", room="ops")
    assert (house.workspace / "made").exists()
