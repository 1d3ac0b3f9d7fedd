import asyncio
import logging
import time

import aiohttp
import pytest

from madang.channels.adapters.telegram import manifest
from madang.channels.contract import Button, Destination
from madang.core.delivery import Outgoing
from madang.core.errors import MadangError
from madang.testing import Reply, eventually
from madang.testing.channels.contract import ChannelContract, disk_full_once
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload
from madang.testing.channels.telegram import FakeTelegram

WEBHOOK = {"webhookUrl": "https://bots.example.test/channels/telegram/default", "webhookSecret": "hook-secret"}


class TestContract(ChannelContract):
    make_service = FakeTelegram


@pytest.fixture
async def telegram(opened):
    return await opened(FakeTelegram())


@pytest.fixture
def rig(house, telegram):
    return Rig(house, telegram)


def personas(house):
    house.configure(agents={"entries": {"sol": {"default": True}, "luna": {}}})
    for agent in ("sol", "luna"):
        house.write("SOUL.md", f"I am {agent.upper()}.", agent)
    house.model.responder = lambda request: " ".join(
        [name for name in ("SOL", "LUNA") if f"I am {name}." in request.system] + [f"#{len(house.model.requests)}."]
    )


async def test_two_personas_on_two_bots_keep_their_identities_in_dms_groups_and_topics(rig, house, telegram):
    personas(house)
    for agent in ("sol", "luna"):
        rig.add(agent, agent=agent, rooms=["lounge", "forum"])
    await rig.start()
    topic = telegram.new_topic("forum")
    turn, sessions = 0, set()
    for room, thread in [(None, None), ("lounge", None), ("forum", topic), ("forum", None)]:
        for agent in ("luna", "sol"):
            turn += 1
            await telegram.say(agent, "ann", "who are you?", room=room, thread=thread, mention=bool(room))
            answer = (await rig.sees(f"#{turn}.", agent, room=room))[-1]
            assert (answer.text, answer.thread) == (f"{agent.upper()} #{turn}.", thread)
            sessions.add((await house.explain())["sessionKey"])
    lounge, forum = (f"telegram:group:{telegram.room(room)}" for room in ("lounge", "forum"))
    rests = ("main", lounge, f"{forum}:topic:{topic}", f"{forum}:topic:1")
    assert sessions == {f"agent:{agent}:{rest}" for agent in ("sol", "luna") for rest in rests}
    assert len(rig.model.requests) == turn


async def test_a_topic_can_have_its_own_agent_and_rules(rig, house, telegram):
    personas(house)
    topic, other = telegram.new_topic("forum"), telegram.new_topic("forum")
    rig.add(agent="sol", **telegram.room_keys("forum", topics={topic: {"agentId": "luna", "requireMention": False}}))
    await rig.start()
    await telegram.say("default", "ann", "unaddressed", room="forum", thread=other)
    await telegram.say("default", "ann", "unaddressed", room="forum", thread=topic)
    assert [(each.text, each.thread) for each in await rig.sees("#1.", room="forum")] == [("LUNA #1.", topic)]


async def test_a_reply_to_the_bot_is_answered_in_the_groups_own_session(rig, house, telegram):
    rig.add(rooms=["lounge"])
    await rig.start()
    await rig.ask("first", room="lounge", mention=True)
    (report,) = await telegram.shown("default", room="lounge")
    await rig.ask("second", room="lounge", reply_to=report.id, fields={"message_thread_id": int(report.id)})
    assert (await house.explain())["sessionKey"] == f"agent:main:telegram:group:{telegram.room('lounge')}"


async def test_mentions_are_found_after_emoji_and_before_a_korean_particle(rig, telegram):
    rig.add(rooms=["lounge"])
    await rig.start()
    await telegram.say("default", "ann", "@default_bot2 not you", room="lounge")
    assert await rig.ask("m", text="😀😀 @Default_Bot님", room="lounge") == ["ack:m"]
    assert len(rig.model.requests) == 1


async def test_a_command_is_taken_only_by_the_bot_that_it_names(rig, telegram):
    rig.add(rooms=["lounge"])
    await rig.start()
    await telegram.say("default", "ann", "/status@other_bot", room="lounge")
    await telegram.say("default", "ann", "/status@default_bot", room="lounge")
    status, _ = await rig.ask("after", room="lounge", mention=True)
    assert "agent:main:telegram:group" in status


async def test_a_forwarded_command_is_only_text(rig, telegram):
    rig.add()
    await rig.start()
    origin = {"type": "hidden_user", "sender_user_name": "someone", "date": 1}
    assert await rig.ask("f", text="/new", fields={"forward_origin": origin}) == ["ack:f"]
    assert "[Forwarded]\n/new" in rig.model.requests[0].asked


async def test_a_location_and_a_hidden_link_reach_the_model(rig, telegram):
    rig.add()
    await rig.start()
    await telegram.say("default", "ann", "", fields={"location": {"latitude": 37.5, "longitude": 127.0}})
    link = {"type": "text_link", "offset": 0, "length": 4, "url": "https://x.test/page"}
    await rig.ask("l", text="this", fields={"entities": [link]})
    assert "37.5, 127.0" in rig.model.requests[-1].text
    assert "https://x.test/page" in rig.model.requests[-1].asked


async def test_the_menu_lists_the_chat_commands_and_the_owners_own(rig, telegram):
    own = [{"command": "/Backup", "description": "Back up"}, {"command": "no-dash", "description": "x"}]
    rig.add(customCommands=own)
    await rig.start()
    assert {"status", "new", "backup"} <= {entry["command"] for entry in telegram.bot("default").menu}
    await rig.reports("'no-dash' is left out")


@pytest.mark.parametrize("mode", [{}, WEBHOOK], ids=["polling", "webhook"])
async def test_an_update_that_could_not_be_stored_is_not_confirmed(rig, monkeypatch, mode):
    rig.add(**mode)
    await rig.start()
    refused = disk_full_once(monkeypatch)
    assert await rig.ask("kept") == ["ack:kept"]
    assert refused.is_set()


async def test_a_lower_update_id_after_a_quiet_week_is_still_answered(rig, telegram):
    rig.add(staleSeconds=3)
    await rig.start()
    await rig.ask("before")
    await eventually(lambda: "offset" not in telegram.called("getupdates")[-1])
    telegram.bot("default").next_update = 7
    assert await rig.ask("after") == ["ack:before", "ack:after"]


async def test_an_unreadable_or_expired_update_does_not_block_the_rest(rig, telegram):
    rig.add()
    telegram.push("default", "message", {"message_id": 1})
    await telegram.say("default", "ann", "😀", fields={"entities": [{"type": "bold", "offset": 0, "length": 1}]})
    await telegram.say("default", "ann", "<<old>>", fields={"date": int(time.time()) - 3 * 86400})
    await rig.start()
    assert await rig.ask("new") == ["ack:new"]
    await rig.reports("catchUp.maxAgeMinutes")
    assert [each["text"] for each in await rig.unanswered() if "maxAgeMinutes" in each["reason"]] == ["<<old>>"]


async def test_a_new_bots_messages_are_not_taken_for_repeats_of_the_old_bots(rig, telegram, house):
    rig.add()
    await rig.start()
    old = await telegram.say("default", "ann", "<<old>>")
    await rig.sees("ack:old")
    await house.stop()
    rig.add(**telegram.account("successor"))
    assert await telegram.say("successor", "ann", "<<new>>") == old
    telegram.bot("successor").updates[0]["message"]["date"] += 1
    await rig.start()
    await rig.sees("ack:new", "successor")


async def test_a_second_poller_is_named_in_the_status(rig, telegram):
    rig.add()
    await rig.start()
    await eventually(lambda: telegram.bot("default").poll is not None)
    await telegram.http.post(f"{telegram.url}/bot{telegram.token('default')}/getUpdates")
    await rig.reports("Another program is polling")
    assert await rig.ask("back") == ["ack:back"]


async def test_a_leftover_webhook_is_removed_without_dropping_what_waited(rig, telegram):
    rig.add()
    telegram.bot("default").webhook = {"url": "https://old.example.test/hook"}
    await telegram.say("default", "ann", "<<waited>>")
    await rig.start()
    await rig.sees("ack:waited")
    await rig.reports("had a webhook")


async def test_a_webhook_takes_only_requests_with_its_secret(rig, house, telegram):
    rig.add(**WEBHOOK)
    await rig.start()
    assert await rig.ask("hooked") == ["ack:hooked"]
    assert not telegram.called("getupdates")
    async with aiohttp.ClientSession() as http:
        for secret, body, status in [("", "{}", 401), ("wrong", "{}", 401), ("hook-secret", "[", 400)]:
            headers = {"X-Telegram-Bot-Api-Secret-Token": secret}
            async with http.post(f"{house.url}/channels/telegram/default", data=body, headers=headers) as response:
                assert response.status == status


async def test_a_webhook_that_telegram_cannot_reach_shows_in_the_status(rig, telegram):
    rig.add(**WEBHOOK, webhookPath="/channels/telegram/elsewhere", staleSeconds=3)
    await rig.start()
    await telegram.say("default", "ann", "hello")
    await rig.reports("cannot deliver to webhookUrl")


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"webhookUrl": WEBHOOK["webhookUrl"]}, "webhookSecret"),
        (WEBHOOK | {"webhookUrl": "http://bots.example.test/"}, "Check webhookUrl"),
        ({"botToken": "YOUR TOKEN"}, "malformed"),
        ({"botToken": None, "tokenFile": "/no/such/file"}, "Cannot read tokenFile"),
        ({"botToken": None, "tokenFile": "/dev/null"}, "not a regular file"),
    ],
)
async def test_a_wrong_setting_fails_the_account_with_the_fix(rig, keys, advice):
    rig.add(**keys)
    await rig.start()
    status = (await rig.statuses())["default"]
    assert status["state"] == "failed"
    assert advice in status["lastError"]


async def test_a_token_from_a_file_works_and_is_never_logged(rig, telegram, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "token").write_text(telegram.token("default") + "\n")
    rig.add(botToken=None, tokenFile=str(tmp_path / "token"))
    await rig.start()
    telegram.fail_next("lost_reply")
    await rig.ask("file", file=Upload("notes.txt", "text/plain", b"notes"))
    await telegram.drop_links()
    await rig.ask("again")
    assert caplog.text
    assert "fake-token-of" not in caplog.text + str(await rig.statuses()) + rig.model.requests[-1].text


async def test_a_token_file_that_powershell_wrote_works(rig, telegram, tmp_path):
    (tmp_path / "token").write_text(telegram.token("default") + "\r\n", encoding="utf-16")
    rig.add(botToken=None, tokenFile=str(tmp_path / "token"))
    await rig.start()
    assert (await rig.statuses())["default"]["state"] == "ready"


async def test_calls_go_through_the_proxy(rig, telegram):
    async with FakeTelegram() as direct:
        rig.add(apiRoot=direct.url, proxy=telegram.url)
        await rig.start()
        assert await rig.ask("p") == ["ack:p"]
        assert direct.calls == []


async def test_refused_markup_goes_as_plain_text(rig, telegram):
    rig.add()
    await rig.start()
    telegram.refuse_markup = True
    rig.model.script("**a < b**")
    await telegram.say("default", "ann", "hello")
    assert [each.text for each in await rig.sees("a < b")] == ["a < b"]


async def test_a_long_button_command_survives_a_restart(rig, house, telegram):
    rig.add()
    await rig.start()
    question = Outgoing("Which?", buttons=(Button("This", "가" * 40 + " <<pressed>>"),))
    await house.services.runtime.send("question", Destination("telegram", "default", telegram.person("ann")), question)
    (shown,) = await rig.sees("Which?")
    await house.stop()
    await telegram.press("default", "ann", shown.id, "This")
    await rig.start()
    await rig.sees("ack:pressed")
    await eventually(lambda: telegram.called("answercallbackquery"))


async def test_a_picture_that_telegram_cannot_process_goes_as_a_document(rig, house, telegram):
    rig.add()
    await rig.start()
    files = (str(house.write("odd.png", "not a picture")),)
    to = Destination("telegram", "default", telegram.person("ann"))
    await house.services.runtime.send("file", to, Outgoing("", files=files))
    (shown,) = await rig.sees(lambda each: each.files)
    assert (shown.files[0].name, shown.files[0].data) == ("odd.png", b"not a picture")


async def test_someone_who_blocked_the_bot_fails_at_once_with_the_reason(rig, house, telegram):
    rig.add()
    await rig.start()
    telegram.blocked.add(int(telegram.person("bob")))
    await house.services.runtime.send(
        "hello", Destination("telegram", "default", telegram.person("bob")), Outgoing("hi")
    )

    async def failed():
        delivery = await house.services.store.outbox.get("hello")
        return delivery.state == "failed" and delivery

    delivery = await eventually(failed)
    assert delivery.attempts == 1
    assert "blocked" in delivery.error


async def test_a_group_that_is_renumbered_keeps_its_rules_and_session(rig, house, telegram):
    rig.add(rooms=["lounge"])
    await rig.start()
    rig.model.gate.clear()
    await telegram.say("default", "ann", "<<before>>", room="lounge", mention=True)
    await rig.model.wait_for(1)
    telegram.upgrade("lounge")
    rig.model.gate.set()
    await rig.sees("ack:before", room="lounge")
    assert await rig.ask("after", room="lounge", mention=True) == ["ack:before", "ack:after"]
    assert (await house.explain())["sessionKey"] == f"agent:main:telegram:group:{telegram.room('lounge')}"


@pytest.mark.parametrize(
    ("target", "chat", "peer", "thread"),
    [
        ("123", "123", "direct:123", None),
        ("tg:123", "123", "direct:123", None),
        ("-1001", "-1001", "group:-1001", None),
        ("-1001:topic:7", "-1001", "group:-1001:topic:7", "7"),
        ("@news_feed", "@news_feed", "group:@news_feed", None),
    ],
)
def test_targets(target, chat, peer, thread):
    place = manifest.target(target)
    assert (place.chat, f"{place.peer.kind}:{place.peer.id}", place.thread) == (chat, peer, thread)


def test_a_name_is_not_a_target():
    with pytest.raises(MadangError, match="chat id"):
        manifest.target("mum")


async def test_previews_keep_to_the_limit_of_a_group_but_not_in_a_direct_chat(rig, telegram):
    rig.add(rooms=["lounge"], streaming={"intervalSeconds": 0.01})
    rig.model.responder = lambda _: Reply("The first words and", hold=asyncio.Event())
    await rig.start()
    began = time.monotonic()
    await telegram.say("default", "ann", "go on", room="lounge", mention=True)
    await rig.model.wait_for(1)
    await telegram.say("default", "ann", "go on")
    await rig.sees("The first words")
    # A slow machine only makes the bound wider.
    assert len(telegram.bot("default").writes) <= (time.monotonic() - began) / (telegram.minute_seconds / 20)
