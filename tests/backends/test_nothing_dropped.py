"""What a vendor's program would drop or refuse is run, or named."""

import pytest

from madang.core.events import TextDelta
from madang.testing import Reply
from madang.testing.backends import use_backend

PREFIXES = {"openai-codex": "gw__", "github-copilot": "mcp__gw__"}


@pytest.fixture(params=PREFIXES)
def prefix(request, house):
    use_backend(house, request.param)
    return PREFIXES[request.param]


async def test_calls_beside_a_tool_search_each_run_once(house, prefix):
    a, b = ((f"{prefix}write", {"path": name, "content": "x"}) for name in ("a.txt", "b.txt"))
    house.model.script(Reply(calls=[a, (f"{prefix}tool_search", {"query": "view_image"}), b]), "Hm.</think>One", "Two")
    await house.start()
    await house.say("go")
    assert sorted(path.name for path in house.workspace.glob("?.txt")) == ["a.txt", "b.txt"]
    assert str(await house.explain()).count("'name': 'write'") == 2

    house.model.script("Private.</think>Three")
    await house.say("and")
    updates = (await house.say("again")).updates
    assert "".join(update.text for update in updates if isinstance(update, TextDelta)) == "Three"


async def test_a_tool_that_its_api_refuses_is_left_out_and_named_in_status(house, prefix):
    house.model.script(Reply(f"Invalid schema for function '{prefix}ls': array schema missing items.", status=400))
    await house.start()
    assert (await house.say("<<a>>")).text == "ack:a"
    assert f"{prefix}ls" not in house.model.requests[-1].tools
    assert "The tool ls is left out" in (await house.cli("status")).stdout


async def test_models_status_fails_for_a_program_that_cannot_take_a_turn(house):
    missing = {"openai-codex": {"command": str(house.folder / "absent")}}
    house.configure(agents={"defaults": {"model": "openai-codex/default", "cliBackends": missing}})
    await house.start()
    [model] = (await house.link.call("GET", "/api/models/status"))["models"]
    assert "cannot start openai-codex" in model["problem"]


async def test_copilot_on_ones_own_provider_asks_for_a_model(house):
    use_backend(house, "github-copilot")
    unnamed = {"github-copilot": {"env": {"COPILOT_MODEL": ""}}}
    house.configure(agents={"defaults": {"model": "github-copilot/default", "cliBackends": unnamed}})
    await house.start()
    assert "has no default model" in (await house.say("hi")).text
