"""One action is one turn: what the contract suite does not cover, on the service that has the most pieces."""

import asyncio
import time

import pytest

from madang.channels.adapters.telegram.adapter import TelegramAdapter
from madang.channels.inbound import pieces
from madang.core.delivery import TokenRefused
from madang.core.outside import without_outside
from madang.store.channel_log import ChannelLog
from madang.testing import eventually
from madang.testing.channels.kinds import one_action, picture, widths_seen
from madang.testing.channels.line import FakeLine
from madang.testing.channels.service import Upload
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.channels.whatsapp import FakeWhatsApp
from madang.testing.model_replies import Reply

ORIGIN = {"type": "hidden_user", "sender_user_name": "Someone", "date": 1}
ALBUM = {"media_group_id": "77"}


@pytest.fixture
async def rig(opened, joined):
    return joined(await opened(FakeTelegram()), rooms=["lounge"])


@pytest.fixture
def patient(monkeypatch):
    """An action ends only when its sender writes something else, so no test depends on the machine's speed."""
    for name in ("QUIET_SECONDS", "PROMISED_SECONDS", "LONGEST_SECONDS"):
        monkeypatch.setattr(pieces, name, 600)


async def stored(rig, count):
    async def enough():
        return len(await rig.house.services.store.channel_log.waiting(100)) >= count

    await eventually(enough)


def all_asked(rig):
    return "\n".join(text for _, text in rig.model.requests[-1].messages)


async def test_a_plain_message_does_not_wait(rig, patient):
    await rig.start()
    assert await rig.ask("plain") == ["ack:plain"]


async def test_an_album_that_a_restart_cuts_in_two_is_answered_once(rig, patient):
    await rig.start()
    await rig.service.say("default", "ann", "", room="lounge", file=picture(11), fields=ALBUM)
    await stored(rig, 1)
    await rig.house.stop()
    await rig.service.say("default", "ann", "<<album>>", room="lounge", mention=True, file=picture(12), fields=ALBUM)
    await rig.start()
    later = {"date": int(time.time()) + 5}
    assert await rig.ask("next", room="lounge", mention=True, fields=later) == ["ack:album", "ack:next"]
    assert widths_seen(rig) == [11, 12]


async def test_a_piece_is_not_joined_to_a_message_that_the_inbox_took_before_a_crash(rig, monkeypatch):
    cut_off = asyncio.Event()

    async def never(*_):
        cut_off.set()
        await asyncio.Event().wait()

    await rig.start()
    now = {"date": int(time.time())}
    with monkeypatch.context() as patch:
        patch.setattr(ChannelLog, "settle", never)
        await rig.service.say("default", "ann", "my comment", fields=now)
        await cut_off.wait()
        await rig.service.say("default", "ann", "<<theirs>>", fields=now | {"forward_origin": ORIGIN})
        await stored(rig, 2)
        await rig.house.stop()
    await rig.start()
    await rig.sees("ack:theirs")
    assert all_asked(rig).count("my comment") == 1


async def test_a_forward_takes_over_the_turn_and_the_mention_of_its_comment(rig):
    rig.model.script(Reply("too early", hold=asyncio.Event()))
    rig.add(streaming="off")
    await rig.start()
    now = {"date": int(time.time())}
    await rig.service.say("default", "ann", "my comment", room="lounge", mention=True, fields=now)
    await rig.model.wait_for(1)
    async with one_action(rig, "<<theirs>>"):
        for text in ("their first", "<<theirs>>"):
            await rig.service.say("default", "ann", text, room="lounge", fields=now | {"forward_origin": ORIGIN})
    assert [each.text for each in await rig.sees("ack:theirs", room="lounge")] == ["ack:theirs"]
    assert all_asked(rig).count("my comment") == 1
    assert "their first\n(from Someone)" in all_asked(rig)


async def test_a_forward_stops_no_turn_of_an_earlier_message_or_of_another_person(rig, monkeypatch):
    monkeypatch.setattr(pieces, "QUIET_SECONDS", 0)
    rig.model.script(Reply("long work", hold=(hold := asyncio.Event())))
    await rig.start()
    now = int(time.time())
    await rig.service.say("default", "ann", "work", room="lounge", mention=True, fields={"date": now - 10})
    await rig.model.wait_for(1)
    await rig.service.say("default", "bob", "b", room="lounge", fields={"date": now - 10, "forward_origin": ORIGIN})
    await rig.service.say("default", "ann", "a", room="lounge", fields={"date": now - 5, "forward_origin": ORIGIN})
    await rig.unanswered(2)
    hold.set()
    assert await rig.ask("next", room="lounge", mention=True) == ["long work", "ack:next"]


async def test_a_split_text_is_whole_and_a_command_beside_it_stays_a_command(rig, patient):
    await rig.start()
    now = {"date": int(time.time())}
    for text in ("가" * 4096, "나" * 4090 + "<<x>>", "/status"):
        await rig.service.say("default", "ann", text, fields=now)
    await rig.sees("ack:x")
    await rig.sees(lambda each: "ack:" not in each.text)
    (request,) = rig.model.requests
    assert f"{'가' * 4096}\n{'나' * 4090}" in request.asked
    assert "/status" not in request.asked


async def test_a_reply_brings_a_whole_skipped_album_but_no_strangers_picture(rig, patient):
    await rig.start()
    before = {"date": int(time.time()) - 10}
    ids = [
        await rig.service.say("default", "bob", "", room="lounge", file=picture(width), fields=ALBUM | before)
        for width in (11, 12)
    ]
    strangers = await rig.service.say("default", "eve", "", room="lounge", file=picture(13))
    await rig.ask("bobs", person="bob", room="lounge", mention=True, reply_to=ids[1])
    await rig.ask("eves", room="lounge", mention=True, reply_to=strangers)
    assert widths_seen(rig) == [11, 12]
    assert "outside the allowlist withheld" in rig.model.requests[-1].asked


async def test_a_line_album_waits_for_every_picture_that_was_announced(opened, joined, patient, monkeypatch):
    monkeypatch.setattr(pieces, "QUIET_SECONDS", 0)
    rig = joined(line := await opened(FakeLine()))
    await rig.start()
    parts = [line.stored(picture(10 + n)) | {"imageSet": {"id": "set", "index": n, "total": 2}} for n in (1, 2)]
    await line.write("default", "ann", parts[1], ago=5)
    await rig.ask("meanwhile", person="bob")
    await line.write("default", "ann", parts[0])
    await rig.sees("ok")
    assert widths_seen(rig) == [11, 12]
    assert len(rig.model.requests) == 2


async def test_no_other_edit_starts_a_turn(rig):
    await rig.start()
    service = rig.service
    direct = await service.say("default", "ann", "<<direct>>")
    await rig.sees("ack:direct")
    await service.edit("default", "ann", direct, "at four")
    strangers = await service.say("default", "eve", "hello", room="lounge")
    await service.edit("default", "eve", strangers, "words of a stranger", room="lounge")
    talk = service.bot("default").heard[await service.say("default", "bob", "lunch at one", room="lounge")]
    service.push("default", "edited_message", talk | {"text": "lunch at two", "edit_date": talk["date"]})
    assert await rig.ask("room", room="lounge", mention=True) == ["ack:room"]
    assert "lunch at two" in all_asked(rig)
    assert "words of a stranger" not in all_asked(rig)
    assert await rig.ask("next") == ["ack:direct", "ack:next"]
    assert "now reads:) at four" in rig.model.requests[-1].asked


async def test_rich_messages_checklists_and_quotes_from_other_chats_become_text(rig):
    await rig.start()
    cell = {"align": "left", "valign": "top"}
    blocks = [
        {
            "type": "heading",
            "size": 2,
            "text": [{"type": "mention", "text": "@default_bot", "username": "default_bot"}],
        },
        {"type": "paragraph", "text": ["See ", {"type": "url", "text": "this", "url": "https://x.test/"}, " <<rich>>"]},
        {"type": "list", "items": [{"label": "1.", "blocks": [{"type": "paragraph", "text": "첫째"}]}]},
        {"type": "table", "cells": [[cell | {"text": "a"}, cell], [cell | {"text": "1"}, cell | {"text": "2"}]]},
        {"type": "of_next_year", "text": {"type": "bold", "text": "still read"}},
        {"type": "photo", "photo": rig.service.content("", picture(11))["photo"], "caption": {"text": "a view"}},
    ]
    await rig.service.say("default", "ann", "", room="lounge", fields={"rich_message": {"blocks": blocks}})
    await rig.sees("ack:rich", room="lounge")
    flat = "See [this](https://x.test/) <<rich>>\n\n1. 첫째\n\n| a |  |\n| 1 | 2 |\n\nstill read\n\na view"
    assert flat in rig.model.requests[-1].asked
    assert widths_seen(rig) == [11]

    tasks = [{"id": 1, "text": "milk", "completion_date": 5}, {"id": 2, "text": "<<list>>"}]
    await rig.service.say("default", "ann", "", fields={"checklist": {"title": "Shop", "tasks": tasks}})
    await rig.sees("ack:list")
    assert "[Checklist: Shop]\n- [x] milk\n- [ ] <<list>>" in rig.model.requests[-1].asked

    other = {"origin": ORIGIN, "photo": rig.service.content("", picture(12))["photo"]}
    await rig.ask("mine", fields={"external_reply": other, "quote": {"text": "their words", "position": 0}})
    asked = rig.model.requests[-1].asked
    assert "their words" in asked
    assert "their words" not in without_outside(asked)
    assert "<<mine>>" in without_outside(asked)
    assert widths_seen(rig) == [12]


async def test_a_notice_of_the_service_is_no_unknown_kind(rig):
    await rig.start()
    timer = {"message_auto_delete_timer_changed": {"message_auto_delete_time": 60}}
    await rig.service.say("default", "ann", "", fields=timer)
    assert await rig.ask("next") == ["ack:next"]


async def test_a_known_kind_in_a_form_that_cannot_be_parsed_is_not_lost(rig):
    await rig.start()
    poll = await rig.service.say("default", "ann", "", fields={"poll": {"question": "Dinner?"}})
    await rig.sees("cannot be read here")
    await rig.ask("about-it", reply_to=poll)
    await rig.ask("theirs", fields={"forward_origin": {"type": "user"}})
    assert "<<theirs>>" not in without_outside(rig.model.requests[-1].asked)


@pytest.mark.parametrize(
    ("fake", "place"), [(FakeLine, [{"type": "location", "id": "1"}]), (FakeWhatsApp, ["location", {}])]
)
async def test_a_place_in_an_unknown_form_is_not_lost_on_other_services(opened, joined, fake, place):
    rig = joined(await opened(fake()))
    await rig.start()
    await rig.service.write("default", "ann", *place)
    await rig.sees("cannot be read here")


async def test_a_question_in_a_room_brings_the_file_just_before_it_but_no_strangers_or_old_one(rig):
    await rig.start()
    await rig.service.say("default", "eve", "", room="lounge", file=picture(11))
    await rig.ask("strangers", room="lounge", mention=True)
    await rig.service.say(
        "default", "bob", "", room="lounge", file=picture(12), fields={"date": int(time.time()) - 700}
    )
    await rig.ask("old", room="lounge", mention=True)
    await rig.service.say("default", "bob", "", room="lounge", file=picture(13))
    await rig.ask("anothers", room="lounge", mention=True)
    await rig.service.say("default", "ann", "", room="lounge", file=picture(14))
    await rig.service.say("default", "bob", "nice", room="lounge")
    await rig.ask("own", room="lounge", mention=True)
    await rig.ask("again", room="lounge", mention=True)
    assert widths_seen(rig) == [13, 14]


async def test_shared_items_keep_their_substance(rig):
    options = [{"persistent_id": str(n), "text": text, "voter_count": n} for n, text in ((2, "치킨"), (1, "피자"))]
    poll = {"id": "1", "question": "저녁?", "options": options, "total_voter_count": 3, "type": "regular"}
    poll |= dict.fromkeys(
        ("is_closed", "is_anonymous", "allows_multiple_answers", "allows_revoting", "members_only"), True
    )
    card = "BEGIN:VCARD\r\nTEL;CELL:010-1\r\nTEL;WORK:02-2\r\nitem1.EMAIL:kim@example.org\r\nEND:VCARD"
    items = {
        "치킨, votes: 2 / 피자, votes: 1": {"poll": poll},
        "Kim, 010-1, 02-2, kim@example.org": {"contact": {"first_name": "Kim", "phone_number": "010-1", "vcard": card}},
        "[Live location": {"location": {"latitude": 37.5, "longitude": 127, "live_period": 900}},
    }
    await rig.start()
    for number, (words, fields) in enumerate(items.items()):
        await rig.ask(f"item{number}", fields=fields)
        assert words in rig.model.requests[-1].asked
    await rig.ask("video", file=Upload("video.mp4", "video/mp4", b"\0\0\0\x18ftypmp42\xff"))
    assert "not watched or heard" in rig.model.requests[-1].asked


async def test_a_file_that_met_a_refused_token_is_asked_for_again_without_the_owners_advice(rig, monkeypatch):
    async def refused(*_):
        raise TokenRefused("Get the current one from @BotFather.")

    monkeypatch.setattr(TelegramAdapter, "download", refused)
    await rig.start()
    said = " ".join(await rig.ask("photo", file=picture(11)))
    assert "Please send it again" in said
    assert "BotFather" not in said
