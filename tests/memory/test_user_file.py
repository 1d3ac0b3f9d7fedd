"""USER.md follows the audience rule of MEMORY.md."""

import pytest

from madang.ops.doctor import examine

FACT = "Mina has diabetes"
OTHERS = ["room:slack:C1", "person:telegram:42"]


@pytest.mark.parametrize("name", ["USER.md", "user.md"])
@pytest.mark.parametrize("audience", OTHERS)
async def test_it_reaches_no_room_and_no_other_person(house, use, name, audience):
    house.configure(memory={"search": {"extraPaths": ["."]}})
    house.write(name, FACT)
    await house.start()

    await use("memory_search", {"query": "Mina"}, audience=audience)
    await use("memory_get", {"path": name}, audience=audience)
    assert "Refused" in await use("read", {"path": name}, audience=audience)

    assert not any(FACT in request.text for request in house.model.requests)


@pytest.mark.parametrize(("audience", "setting"), [("owner", "private"), *((each, "team") for each in OTHERS)])
async def test_the_owner_and_a_team_have_it(house, use, audience, setting):
    house.configure(agents={"defaults": {"memory": {"audience": setting}}})
    house.write("USER.md", FACT)
    await house.start()

    assert FACT in await use("read", {"path": "USER.md"}, audience=audience)
    assert FACT in house.model.requests[0].system


@pytest.mark.parametrize(("admitted", "found"), [({}, 0), ({"allowFrom": ["7", "8"]}, 1), ({"groups": {"-5": {}}}, 1)])
async def test_the_doctor_finds_a_written_one_that_rooms_or_guests_do_not_see(house, admitted, found):
    bot = {"botToken": "1:abcdefgh", "apiRoot": "http://127.0.0.1:9", "allowFrom": ["7"]}
    house.configure(channels={"telegram": bot | admitted}, commands={"ownerAllowFrom": ["telegram:7"]})
    house.write("USER.md", FACT)

    findings = (await examine(house.home, house.env)).findings

    assert [finding.id for finding in findings].count("memory.user-file") == found


@pytest.mark.parametrize(
    ("memory", "id"), [({}, "memory.user-file"), ({}, "memory.private"), ({"audience": "team"}, "memory.team")]
)
async def test_the_doctor_advises_privacy_first_and_says_what_a_team_reads(house, memory, id):
    bot = {"botToken": "1:abcdefgh", "apiRoot": "http://127.0.0.1:9", "allowFrom": ["7"], "groups": {"-5": {}}}
    house.configure(channels={"telegram": bot}, agents={"defaults": {"memory": memory}})
    house.write("USER.md", FACT)

    [finding] = [each for each in (await examine(house.home, house.env)).findings if each.id == id]

    assert finding.severity == ("info" if id == "memory.user-file" else "warning")
    assert '"private"' in finding.fix.partition('"team"')[0]
    assert "daily notes and the notes that your past private conversations left" in finding.message + finding.fix
