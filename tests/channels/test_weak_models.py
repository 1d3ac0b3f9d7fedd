import asyncio

import pytest

from madang.testing import Reply


@pytest.fixture
def rig(on_slack):
    on_slack.add(streaming={"intervalSeconds": 0.02})
    return on_slack


async def test_a_preview_shows_the_answer_alone(rig):
    hold = asyncio.Event()
    rig.model.script(Reply("She may mean the dentist.</think>At three. HEARTBEAT_OK <|im_", hold=hold))
    await rig.start()
    await rig.service.say("default", "ann", "When?")
    shown = await rig.sees("At three.")
    hold.set()
    assert [each.text.strip() for each in shown] == ["At three."]


async def test_heartbeat_ok_is_silence_in_a_group(rig):
    rig.model.script("HEARTBEAT_OK", "At three.\n\nHEARTBEAT_OK")
    await rig.start()
    for count in (1, 2):
        await rig.service.say("default", "ann", "Lunch?", room="lounge", mention=True)
        await rig.model.wait_for(count)
    assert await rig.ask("next", room="lounge", mention=True) == ["At three.", "ack:next"]


async def test_a_written_call_runs_and_its_message_has_no_reasoning(rig):
    arguments = '{"action": "send", "message": "<think>Be brief.</think>At three."}'
    rig.model.script(f'<tool_call>{{"name": "message", "arguments": {arguments}}}</tool_call>', "NO_REPLY")
    await rig.start()
    await rig.service.say("default", "ann", "When?")
    assert [each.text for each in await rig.sees("At three.")] == ["At three."]


async def test_a_written_call_passes_the_gates(rig, house):
    house.configure(tools={"deny": ["write"]})
    call = "<function=write><parameter=path>a.md</parameter><parameter=content>x</parameter></function>"
    rig.model.script(call, "I may not.")
    await rig.start()
    await rig.service.say("default", "ann", "Save it.")
    assert [each.text for each in await rig.sees("I may not.")] == ["I may not."]
    assert len(rig.model.requests[-1].tool_results) == 1
    assert not (house.workspace / "a.md").exists()
