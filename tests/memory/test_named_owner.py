"""An owner keeps what they told the agent before they were named."""

import pytest

from madang.config.loading.loader import load_config
from madang.core.identity import Sender
from madang.memory.scope import MemoryScope

CODE = "47110815"
BEFORE = "person:telegram:7"


@pytest.fixture
async def told(house, clock, use):
    await house.start(clock)
    await use("memory_note", {"text": f"The door code is {CODE}"}, audience=BEFORE)
    await house.stop()


@pytest.mark.parametrize(
    ("owners", "audience", "found"),
    [
        (["telegram:7"], "owner", True),
        (["telegram:8"], "owner", False),
        (["telegram:7", "telegram:8"], "owner", False),
        (["telegram:7"], "room:telegram:-5", False),
        (["telegram:7"], "person:telegram:8", False),
    ],
)
async def test_only_the_named_owner_finds_it(house, clock, told, use, owners, audience, found):
    house.configure(
        commands={"ownerAllowFrom": owners}, agents={"defaults": {"memory": {} if found else {"audience": "team"}}}
    )
    await house.start(clock)

    for tool in ("memory_search", "sessions_search"):
        assert (CODE in await use(tool, {"query": "door"}, audience=audience)) == found
    assert (CODE in house.model.requests[-1].system) == found


@pytest.mark.parametrize(("id", "notes"), [("7", 1), ("8", 0)])
async def test_of_several_owners_each_has_only_their_own(house, told, id, notes):
    house.configure(commands={"ownerAllowFrom": ["telegram:7", "telegram:8"]})
    scope = MemoryScope(load_config(house.home, house.env), "main", sender=Sender("telegram", "default", id))
    assert sum(len(listing.stamps) for listing in scope.listings()) == notes
