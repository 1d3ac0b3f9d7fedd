import asyncio
import json

import pytest

from madang.channels.outbound.targets import resolve_target
from madang.core.commands import ChatCommand
from madang.core.delivery import Button, Outgoing
from madang.core.errors import MadangError
from madang.store.channel_log import ChannelLog
from madang.testing.channels.contract import ChannelContract
from madang.testing.channels.line import FakeLine
from madang.testing.model_replies import Reply


class TestLine(ChannelContract):
    make_service = FakeLine


@pytest.fixture
async def rig(opened, joined):
    return joined(await opened(FakeLine()), rooms=["lounge"])


def text(words, **more):
    return {"type": "text", "text": words, **more}


def ways(rig):
    return [way for way, _ in rig.service.calls]


async def test_only_the_channel_secret_opens_the_webhook_also_at_openclaws_path(rig):
    await rig.start()
    line = rig.service
    forged = line.webhook("default", line.event("default", "ann", text("<<forged>>")))
    assert await line.post_webhook("default", forged, signer="another") == 401
    await rig.reports("Check channelSecret")
    assert await line.post_webhook("default", line.webhook("default")) == 200  # the console's Verify button
    events = [{"type": "follow"}, {"type": "message"}, line.event("default", "ann", text("<<real>>"))]
    assert await line.post_webhook("default", line.webhook("default", *events), path="/line/webhook") == 200
    assert [each.text for each in await rig.sees("ack:real")] == ["ack:real"]
    assert "Ann" in rig.model.requests[0].asked


async def test_the_first_post_is_a_reply_and_the_rest_and_late_ones_are_pushed(rig):
    rig.model.script("가" * 5000 + " THE-END")
    await rig.start()
    await rig.service.say("default", "ann", "go on")
    await rig.sees("THE-END")
    await rig.service.write("default", "ann", text("<<late>>"), ago=120)
    await rig.sees("ack:late")
    assert ways(rig) == ["reply", "push", "push"]


async def test_a_push_whose_reply_was_lost_is_shown_once_though_a_new_token_has_come(rig):
    await rig.start()
    line = rig.service
    line.reply_seconds = -1
    line.fail_next("lost_reply", 2)  # the first is spent on the refused reply
    await rig.ask("first")
    line.reply_seconds = 60
    assert await rig.ask("second") == ["ack:first", "ack:second"]
    assert ways(rig) == ["reply", "push", "push", "reply"]


async def test_a_spent_allowance_is_reported_and_does_not_hold_up_replies(rig):
    await rig.start()
    rig.service.pushes_left = 0
    await rig.service.write("default", "ann", text("<<late>>"), ago=120)
    await rig.reports("used up the month's push messages")
    assert await rig.ask("prompt") == ["ack:prompt"]


async def test_in_a_group_quoting_the_bot_counts_as_a_mention_and_an_unnamed_sender_is_nobody(rig):
    rig.add(replyToMode="all")
    await rig.start()
    line = rig.service
    await rig.ask("first", room="lounge", mention=True)
    await rig.ask("second", room="lounge", mention=True)
    answer, _ = await line.shown("default", room="lounge")
    await line.write("default", "bob", text("<<quoting>>", quotedMessageId=answer.id), "lounge")
    await rig.sees("ack:quoting", room="lounge")
    assert "🤖" not in rig.model.requests[0].asked
    assert line.called("reply")[0]["messages"][0]["quoteToken"]
    unnamed = line.event("default", "ann", text("/status"), "lounge")
    del unnamed["source"]["userId"]
    await line.post_webhook("default", line.webhook("default", unnamed))
    assert (await rig.unanswered())[0]["state"] == "refused"


async def test_a_guest_writes_only_to_a_group_that_they_are_in(rig):
    rig.house.configure(tools={"toolsBySender": {"*": {"alsoAllow": ["message"]}}})
    await rig.start()
    line = rig.service
    target = f"group:{line.chat_id(None, 'lounge')}"
    for words in ("from outside", "from inside"):
        rig.model.script(Reply(calls=[("message", {"action": "send", "target": target, "message": words})]))
        await rig.ask(words.replace(" ", "-"), person="bob")
        await line.say("default", "bob", "I am here now", room="lounge")
    assert [each.text for each in await rig.sees("from inside", room="lounge")] == ["from inside"]


async def test_buttons_beyond_lines_limits_are_written_out(rig):
    async def choose(input, rest):
        return Outgoing("Which?", buttons=tuple(Button(f"A label that is too long {n}", f"/c {n}") for n in range(14)))

    await rig.start()
    rig.house.services.extensions.commands.append(ChatCommand("choose", "Choose", choose))
    await rig.service.say("default", "ann", "/choose")
    _, rest = await rig.sees("/c 13")
    assert len(rest.buttons) == 13


async def test_credentials_come_from_files_and_a_missing_file_is_named(rig):
    (token := rig.house.folder / "token").write_text("token-of-default\r\n", encoding="utf-8-sig")
    (secret := rig.house.folder / "secret").write_text("secret-of-default\n", encoding="utf-16")
    rig.add(channelAccessToken="", channelSecret="", tokenFile=str(token), secretFile=str(secret))
    rig.add("lost", channelSecret="", secretFile=str(rig.house.folder / "nowhere"))
    await rig.start()
    assert await rig.ask("filed") == ["ack:filed"]
    assert (await rig.reports("Cannot read secretFile", "lost"))["state"] == "failed"
    with pytest.raises(MadangError, match="not the LINE ID"):
        resolve_target(rig.house.services.config.current, "line:@someone")


async def test_a_batch_that_is_being_stored_at_a_stop_is_stored_whole(rig, monkeypatch):
    add, began, line = ChannelLog.add, asyncio.Event(), rig.service

    async def slow_disk(log, *messages, **options):
        began.set()
        await asyncio.sleep(0.15)
        await add(log, *messages, **options)

    await rig.start()
    monkeypatch.setattr(ChannelLog, "add", slow_disk)
    events = [line.event("default", "ann", {"type": "text", "text": f"<<m{number}>>"}) for number in range(8)]
    raw = json.dumps(line.webhook("default", *events)).encode()

    async def deliver_once():
        url = f"{rig.house.url}/channels/line/default"
        async with line.http.post(url, data=raw, headers=line.signed("default", raw)) as response:
            return response.status

    delivery = asyncio.create_task(deliver_once())
    await began.wait()
    await rig.house.stop()
    assert await delivery == 200
    await rig.start()
    await rig.sees("ack:m7")
