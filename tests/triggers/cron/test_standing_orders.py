import json

import pytest

from madang.testing import eventually

FILLER = "Some note of no weight.\n" * 200


@pytest.mark.parametrize(
    "heading",
    [
        "Standing orders\n===",
        "**Standing Orders**",
        "  ## 상시 지침",
        "```\nnever closed\n## Standing orders",
        "Run ```make``` first.\n```make``` is quick.\n## Standing-orders\n~~~sh\n# a comment\n~~~",
    ],
)
async def test_orders_are_found_however_their_heading_is_written(house, heading):
    house.configure(agents={"defaults": {"bootstrapMaxChars": 600}})
    house.write("AGENTS.md", f"{FILLER}\n{heading}\nNever pay.\n# More\n{FILLER}")
    await house.start()
    await house.say("hello")
    system = house.model.requests[-1].system
    assert "Never pay." in system
    assert system.count("no weight") < 30


async def test_orders_in_the_middle_of_a_cut_file_reach_every_kind_of_run(house, timed):
    house.configure(agents={"defaults": {"bootstrapMaxChars": 600}}, hooks={"enabled": True, "token": "hook-token-1"})
    house.write("AGENTS.md", f"{FILLER}## Standing orders\nNever pay.\n## More\n{FILLER}")
    house.write("HEARTBEAT.md", "- <<heartbeat>>")
    house.write("flows/one.yaml", "steps:\n  - agent: <<step>>")
    await timed.start()
    await timed.add({"message": "<<job>>"}, {"at": "30m"})
    await timed.add({"message": "<<light>>", "lightContext": True}, {"at": "30m"})
    await timed.after(minutes=30)
    await house.say("/flow one")
    await house.say(f"[[tool sessions_spawn {json.dumps({'task': 'child work'})}]]")
    for path, body in (("agent", {"message": "<<hook>>"}), ("wake", {"text": "<<wake>>"})):
        headers = {"Authorization": "Bearer hook-token-1"}
        async with house.http.post(f"{house.url}/hooks/{path}", json=body, headers=headers) as response:
            assert response.status == 200
    await eventually(lambda: timed.services.store.runs.recent(trigger="subagent"))
    await timed.quiet()
    for kind in ("heartbeat", "job", "light", "step", "hook", "wake"):
        assert any(f"<<{kind}>>" in request.asked for request in house.model.requests), kind
    assert all("Never pay." in request.system for request in house.model.requests)
