"""Memory and compaction through a real chat adapter, and on the real CLI and ACP programs."""

import pytest

from madang.agent.context.summary import FLUSH, SUMMARY
from madang.testing.backends import use_backend
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack


@pytest.fixture
async def rig(house):
    async with FakeSlack() as slack:
        rig = Rig(house, slack)
        rig.add(rooms=["lounge"])
        await rig.start()
        yield rig
        await house.stop()


async def test_a_door_code_saved_in_a_dm_is_not_given_in_a_group_or_to_a_guest(house, rig):
    search = '[[tool memory_search {"query": "door code"}]]'
    await rig.ask("save", text='[[tool memory_note {"text": "The door code is 4711"}]]')
    await rig.ask("own", text=search)
    assert "4711" in house.model.requests[-1].tool_results[-1]
    house.model.requests.clear()
    await rig.ask("group", text=search, room="lounge", mention=True)
    await rig.ask("guest", text=search, person="bob")
    assert sum("Nothing found" in request.text for request in house.model.requests) == 2
    assert not any("The door code is" in request.text for request in house.model.requests)


async def test_the_context_map_arrives_as_an_image(rig):
    await rig.service.say("default", "ann", "/context map")
    [upload] = [file for message in await rig.sees(lambda shown: shown.files) for file in message.files]
    assert upload.name.endswith(".png")
    assert upload.data.startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", ["claude-cli", "acp"])
async def test_compaction_saves_notes_silently_on_another_backend(house, search, kind):
    def answer(request):
        if FLUSH[:40] in request.text:
            return "- Mina is allergic to nuts" if "no nuts for Mina" in request.text else "NO_REPLY"
        return "They planned a dinner." if SUMMARY[:40] in request.text else None

    use_backend(house, kind)
    house.model.responder = answer
    await house.start()
    await house.say("Mind, no nuts for Mina. " + "Some small talk. " * 50)
    await house.say("And a cake.")
    compacted = await house.say("/compact")
    assert "Notes saved to memory: 1" in compacted.text
    assert "allergic" not in str(compacted.updates)
    assert (await search("allergic")).passages[0].text == "- Mina is allergic to nuts"
    assert (await house.say("<<after>>")).text == "ack:after"
    sent = next(request.text for request in reversed(house.model.requests) if "<<after>>" in request.asked)
    assert "They planned a dinner." in sent
    assert "And a cake." in sent
    assert "no nuts for Mina" not in sent
