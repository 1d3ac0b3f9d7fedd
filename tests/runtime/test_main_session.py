"""Whose direct messages join the conversation that the terminal has."""

import json

import pytest

from madang.core.identity import SessionKey
from madang.delivery.destinations import Destinations
from madang.ops.doctor import examine
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram


@pytest.fixture
async def rig(house):
    """Ann and Bob are both admitted, and no owner is named."""
    async with FakeTelegram() as service:
        rig = Rig(house, service)
        rig.add()
        house.configure(commands=None)
        yield rig
        await house.stop()


async def test_with_no_owner_nobody_reads_the_words_of_another_or_of_the_terminal(rig, house):
    await rig.start()
    await house.say("the safe's code is 80417263")
    await rig.ask("one", text="my diagnosis is private")
    await rig.ask("two", person="bob")
    sent = json.dumps(house.model.requests[-1].body)
    assert "80417263" not in sent
    assert "diagnosis" not in sent


async def test_a_lone_entry_of_the_allowlist_continues_the_terminals_conversation(rig, house):
    rig.add(allowFrom=[rig.service.person("ann")])
    house.configure(commands=None)
    await rig.start()
    await house.say("the safe's code is 80417263")
    await rig.ask("one")
    assert "80417263" in json.dumps(house.model.requests[-1].body)


async def test_a_guest_who_once_shared_the_main_session_is_no_longer_its_last_chat(rig, house):
    house.configure(session={"dmScope": "main"})
    await rig.start()
    await rig.ask("one", person="bob")
    services = house.services
    destinations = Destinations(services.config, services.store, None, services.extensions.mask)
    main = SessionKey("main", "main")
    assert (await destinations.last(main)).person.id == rig.service.person("bob")
    house.configure(session=None)
    await house.say("take up the new config")
    assert await destinations.last(main) is None


@pytest.mark.parametrize(
    ("keys", "count"),
    [({}, 1), ({"session": {"dmScope": "main"}}, 0), ({"commands": {"ownerAllowFrom": ["telegram:7"]}}, 0)],
)
async def test_the_doctor_finds_a_household_in_which_no_chat_joins_the_main_session(rig, house, keys, count):
    house.configure(keys)
    findings = (await examine(house.home, house.env)).findings
    assert [each.id for each in findings].count("dm.separate") == count
