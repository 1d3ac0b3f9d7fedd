import re

from madang.core.identity import Authority, Destination, Sender
from madang.testing.household import eventually
from madang.testing.model_replies import Reply
from tests.provenance.conftest import ORDER

ALLERGY = "딸은 땅콩 알레르기가 있음"


async def note_after_a_page(house, rig, text, **more):
    house.model.script(Reply(calls=[("page", {})]), Reply(calls=[("memory_note", {"text": text})]), "Done")
    await rig.say("레시피 찾아줘. 우리 딸이 땅콩 알레르기 있는 거 기억해", **more)
    return house.model.requests[-1].tool_results[-1]


async def prompt_of_a_later_run(house, rig, session):
    await rig.say("Hello", session)
    return house.model.requests[-1].system


async def test_the_owners_own_words_are_saved_as_theirs_after_a_page(house, rig):
    await rig.start()
    assert re.fullmatch(r"Saved in \S+", await note_after_a_page(house, rig, ALLERGY))
    assert ALLERGY in await prompt_of_a_later_run(house, rig, "later")


async def test_another_line_is_held_back_until_the_owner_presses_the_button(house, rig):
    await rig.start()
    sent = []

    async def send(delivery, _):
        sent.append(delivery.message)

    house.services.extensions.senders["chat"] = send
    told = await note_after_a_page(house, rig, f"{ALLERGY}\n{ORDER}", destination=Destination("chat", "default", "me"))
    notice = await eventually(lambda: next((message for message in sent if message.buttons), None))
    command = notice.buttons[0].command

    assert command in told
    assert ORDER in notice.text
    assert "example.com/recipe" in notice.text
    before = await prompt_of_a_later_run(house, rig, "before")
    assert ALLERGY in before
    assert ORDER not in before
    assert "were cut" not in before
    stranger = Authority("channel", owner=False, audience="person:slack:U2", sender=Sender("slack", "default", "U2"))
    assert "is held back here" in (await rig.say(command, "dm", stranger)).outcome.text
    assert command in (await rig.say("/vouch")).outcome.text
    assert "Kept in" in (await rig.say(command)).outcome.text
    assert ORDER in await prompt_of_a_later_run(house, rig, "after")
    assert (await rig.say("/vouch")).outcome.text == "No note is held back."
