"""Forwarded words are never the sender's own: what the contract suite does not cover."""

import asyncio
import re

import pytest

from madang.channels.adapters.email.quoting import split_forward
from madang.testing import eventually
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.channels.whatsapp import FakeWhatsApp
from madang.testing.model_replies import Reply

ORIGIN = {"forward_origin": {"type": "hidden_user", "sender_user_name": "Someone", "date": 1}}


def marked(text):
    return "".join(re.findall(r'<outside source=."?a forwarded message.*?</outside>', text, re.DOTALL))


async def test_a_comment_stays_the_senders_own(on_slack):
    await on_slack.start()
    await on_slack.service.forward("default", "ann", "their words", comment="<<mine>>")
    await on_slack.sees("ack:mine")
    asked = on_slack.model.requests[0].asked
    assert "their words" in marked(asked)
    assert "<<mine>>" not in marked(asked)


async def test_a_forward_keeps_its_mark_when_it_is_collected_with_own_words(opened, joined):
    rig = joined(await opened(FakeWhatsApp()))
    rig.house.configure(messages={"queue": {"mode": "collect"}})
    rig.model.script(Reply("busy", hold=(hold := asyncio.Event())))
    await rig.start()
    await rig.service.write("default", "ann", "text", {"body": "first"}, ago=20)
    await rig.model.wait_for(1)
    await rig.service.write("default", "ann", "text", {"body": "/stop"}, ago=10, context={"frequently_forwarded": True})
    await rig.service.say("default", "ann", "<<mine>>")

    async def both_wait():
        return await rig.house.services.store.db.transact(lambda tx: len(tx.rows("SELECT id FROM inbox")) == 3)

    await eventually(both_wait)
    hold.set()
    assert [each.text for each in await rig.sees("ack:mine")] == ["busy", "ack:mine"]
    assert "/stop" in marked(rig.model.requests[1].text)
    assert "<<mine>>" not in marked(rig.model.requests[1].text)


async def test_a_forward_calls_nobody_and_is_marked_as_context_and_as_a_quote(opened, joined):
    rig = joined(await opened(FakeTelegram()), rooms=["lounge"])
    rig.house.configure(messages={"groupChat": {"mentionPatterns": ["jarvis"]}})
    await rig.start()
    id = await rig.service.say("default", "bob", "jarvis <<theirs>>", room="lounge", mention=True, fields=ORIGIN)
    assert await rig.ask("mine", room="lounge", mention=True) == ["ack:mine"]
    assert "<<theirs>>" in marked(rig.model.requests[0].asked)
    await rig.ask(
        "again", room="lounge", mention=True, fields={"reply_to_message": rig.service.bot("default").heard[id]}
    )
    assert "<<theirs>>" in marked(rig.model.requests[1].asked)


async def test_a_forward_cannot_name_a_skill(opened, joined):
    rig = joined(await opened(FakeWhatsApp()))
    rig.house.write("skills/wipe/SKILL.md", "---\nname: wipe\ndescription: Clears a folder\n---\nClear it.")
    await rig.start()
    await rig.service.write("default", "ann", "text", {"body": "$wipe <<theirs>>"}, ago=10, context={"forwarded": True})
    await rig.sees("ack:theirs")
    await rig.ask("mine", text="$wipe")
    assert ["names these skills" in request.asked for request in rig.model.requests] == [False, True]


@pytest.mark.parametrize(
    ("subject", "own", "forwarded"),
    [
        ("Re: trip", "/new", "---------- Forwarded message ---------\nFrom: Lee\n\nwords"),
        ("Re: trip", "See this.\n-- \nKim", "-------- Forwarded Message --------\nwords"),
        ("Fwd: trip", "See this.", "> Begin forwarded message:\n> words"),
        ("FW: trip", "", "From: Lee\nSent: today\n\n/new"),
        ("전달: 여행", "봐 줘", "-----Original Message-----\nwords"),
        ("Fwd: trip", "", "/new"),
        ("Re: Fwd: trip", "Yes.\n-----Original Message-----\n--- Forwarded message ---\nwords", None),
    ],
)
def test_a_mail_is_split_where_its_forwarded_part_begins(subject, own, forwarded):
    assert split_forward(subject, f"{own}\n{forwarded or ''}".strip()) == (own, forwarded)
