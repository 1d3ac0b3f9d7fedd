"""A refused write says why, and where to read on."""

import pytest


@pytest.mark.parametrize(
    ("read", "now", "why", "offset"),
    [
        ({"limit": 2}, "a\nb\nc\n", "only a part of it, which lacks line 3.", 3),
        ({"offset": 2}, "a\nb\nc\n", "only a part of it, which lacks line 1.", 1),
        ({}, "a\nb\nc\nd\n", "and it has changed since you saw it.", 1),
    ],
)
async def test_it_tells_a_part_from_a_change(house, call, read, now, why, offset):
    house.write("list.md", "a\nb\nc\n")
    await house.start()
    await call("read", path="list.md", **read)
    house.write("list.md", now)

    refusal = await call("write", path="list.md", content="x")

    assert why in refusal
    assert f"from offset={offset}," in refusal


async def test_it_names_a_cut_in_the_prompt(house, call):
    house.write("MEMORY.md", "- a fact about the household\n" * 2000)
    await house.start()
    assert "only a part of it, in the prompt" in await call("write", path="MEMORY.md", content="x")
