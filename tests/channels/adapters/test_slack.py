import asyncio
import json

import pytest
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient

from madang.channels.adapters.slack.adapter import SlackAdapter
from madang.channels.contract import DeliveryError
from madang.testing import eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload
from madang.testing.channels.slack import FakeSlackOverHttp


async def state_is(rig, state, account="default"):
    async def reached():
        status = (await rig.statuses())[account]
        return status if status["state"] == state else None

    return await eventually(reached)


async def test_slacks_own_socket_client_understands_the_fake(slack):
    keys, heard = slack.account("default"), []
    client = SocketModeClient(keys["appToken"], web_client=AsyncWebClient(base_url=f"{slack.url}/api/"))

    async def listen(_, request):
        heard.append((request.type, request.payload["event"]["text"]))

    client.socket_mode_request_listeners.append(listen)
    try:
        await client.connect()
        await eventually(lambda: slack.links.get("default"))
        await slack.say("default", "ann", "hello")
        assert (await eventually(lambda: heard))[0] == ("events_api", "hello")
    finally:
        await client.close()


@pytest.mark.parametrize("mention_first", [False, True])
async def test_a_mention_and_its_twin_make_one_turn(on_slack, mention_first):
    on_slack.service.mention_first = mention_first
    await on_slack.start()
    await on_slack.ask("one", room="lounge", mention=True)
    assert await on_slack.ask("two", room="lounge", mention=True) == ["ack:one", "ack:two"]


async def test_eight_mentions_on_a_dead_socket_are_each_answered_once(on_slack):
    rig, slack = on_slack, on_slack.service
    rig.add(staleSeconds=1)
    await rig.start()
    await slack.go_silent()
    for number in range(8):
        await slack.say("default", "ann", f"<<{number}>>", room="lounge", mention=True)
    assert [each.text for each in await rig.sees("ack:7", room="lounge")] == [f"ack:{n}" for n in range(8)]
    await rig.reports("no sign of life")


async def test_a_quiet_link_with_pongs_is_left_alone(on_slack):
    on_slack.add(staleSeconds=6)  # longer than a busy machine stalls
    await on_slack.start()
    await eventually(lambda: on_slack.service.pongs > 5)  # five span staleSeconds
    assert on_slack.service.connections == 1


async def test_a_flapping_link_leaves_one_socket(on_slack):
    rig, slack = on_slack, on_slack.service
    await rig.start()
    for flap in range(1, 13):
        await slack.disconnect("refresh_requested")
        await eventually(lambda: slack.connections > flap and len(slack.links["default"]) == 1)  # noqa: B023
    assert await rig.ask("still") == ["ack:still"]
    await slack.disconnect("link_disabled")
    assert "switched off" in (await state_is(rig, "failed"))["lastError"]
    await eventually(lambda: not slack.links["default"])


async def test_catch_up_is_bounded_and_says_what_it_left(on_slack):
    rig, slack = on_slack, on_slack.service
    rig.add(catchUp={"maxMessages": 2})
    await slack.say("default", "ann", "<<before-the-first-start>>")
    await rig.start()
    await rig.house.stop()
    for number in range(4):
        await slack.say("default", "ann", f"<<{number}>>")
    await slack.say("default", "bob", "later talk in another chat", room="lounge")
    await rig.start()
    assert [each.text for each in await rig.sees("ack:3")] == ["ack:2", "ack:3"]
    assert [each["text"] for each in await rig.unanswered(3) if "catchUp" in each["reason"]] == ["<<1>>", "<<0>>"]

    await rig.house.stop()
    rig.add(catchUp={"maxAgeMinutes": 0.001})
    await slack.say("default", "ann", "<<too-old>>")
    await asyncio.sleep(0.1)
    await rig.start()
    await rig.reports("maxAgeMinutes")  # first, or the catch-up could find the next message too old as well
    assert await rig.ask("new") == ["ack:2", "ack:3", "ack:new"]


async def test_an_unreadable_message_does_not_hold_up_the_catch_up(on_slack):
    rig, slack, space = on_slack, on_slack.service, on_slack.service.workspace
    await rig.start()
    await rig.house.stop()
    space.add(
        space.direct(space.app("default"), slack.person("ann")),
        {"user": slack.person("ann"), "files": [None], "text": ""},
    )
    await slack.say("default", "ann", "<<missed>>")
    await rig.start()
    await rig.sees("ack:missed")
    await rig.reports("could not be read")


@pytest.mark.parametrize("rate_limited", [False, True])
async def test_a_link_that_is_back_ends_a_long_backoff_but_not_a_rate_limit(on_slack, monkeypatch, rate_limited):
    rig, slack, send = on_slack, on_slack.service, SlackAdapter.send

    async def refuse(*_):
        raise DeliveryError("Not now.", retry_after=600 if rate_limited else None)

    async def waiting():
        return next((each for each in await outbox.undelivered() if each.error), None)

    await rig.start()
    outbox = rig.house.services.store.outbox
    monkeypatch.setattr(SlackAdapter, "send", refuse)
    await slack.say("default", "ann", "<<held>>")
    held = await eventually(waiting)
    await outbox.mark(held.id, "pending", held.error, later := held.created_at + 600)
    monkeypatch.setattr(SlackAdapter, "send", send)
    await slack.drop_links()
    await rig.ask("other", person="bob")
    if rate_limited:
        assert (await outbox.get(held.key)).next_at == later
    else:
        await rig.sees("ack:held")


async def test_waiting_messages_survive_a_kill(on_slack):
    rig = on_slack
    rig.model.gate.clear()
    await rig.start(process=True)
    for tag in "ABC":
        await rig.service.say("default", "ann", f"<<{tag}>>")
    await rig.model.wait_for(1)
    await rig.house.kill()
    rig.model.gate.set()
    await rig.start()
    assert await rig.ask("D") == ["ack:A", "ack:B", "ack:C", "ack:D"]


async def test_accounts_follow_the_config_without_disturbing_each_other(slack, house):
    rig = Rig(house, slack)
    config = (await house.start()).config
    rig.add()
    await config.refresh()
    await state_is(rig, "ready")
    rig.add(rooms=["lounge"], allowFrom=["*"])
    rig.add("second")
    await config.refresh()
    await state_is(rig, "ready", "second")
    assert await rig.ask("in", person="eve", room="lounge", mention=True) == ["ack:in"]
    rig.add("second", enabled=False)
    await config.refresh()
    await eventually(lambda: not slack.links["second"])
    assert slack.connections == 2
    await house.stop()


async def test_http_events_need_a_fresh_signature(house):
    async with FakeSlackOverHttp() as slack:
        rig = Rig(house, slack)
        rig.add()
        await rig.start()
        check = {"type": "url_verification", "challenge": "abc"}
        assert await slack.post("default", check) == (200, '{"challenge": "abc"}')
        assert (await slack.post("default", check, secret="wrong"))[0] == 401
        assert (await slack.post("default", check, age=400))[0] == 401
        await house.stop()


async def test_the_token_goes_with_no_download_from_another_host(on_slack):
    rig, slack, space = on_slack, on_slack.service, on_slack.service.workspace
    await rig.start()
    file = {"name": "linked.png", "url_private": f"{rig.model.url}/linked.png"}
    space.add(
        space.direct(space.app("default"), slack.person("ann")),
        {"user": slack.person("ann"), "files": [file], "text": ""},
    )
    await rig.sees("not stored on Slack")


async def test_a_new_user_adds_slack_from_the_terminal(slack, house):
    house.configure(agents={"entries": {"main": {"default": True}, "coach": {}}})
    house.configure(channels={"slack": {"apiRoot": slack.url, "accounts": {"coach": {}}}})
    added = await house.cli("channels", "add", "slack", "--account", "coach")
    manifest = json.loads(added.stdout[added.stdout.index("{") : added.stdout.rindex("}") + 1])
    app = slack.workspace.app("coach")
    app.scopes = set(manifest["oauth_config"]["scopes"]["bot"])
    assert "SLACK_BOT_TOKEN_COACH=..." in added.stderr
    (waiting,) = (await house.cli("channels", "status", "--json")).json["accounts"]
    assert waiting["state"] == "failed"
    assert "SLACK_BOT_TOKEN_COACH" in waiting["lastError"]

    (house.home.path / ".env").write_text(
        f"SLACK_BOT_TOKEN_COACH={app.bot_token}\nSLACK_APP_TOKEN_COACH={app.app_token}"
    )
    rig = Rig(house, slack)
    await rig.start()
    await slack.say("coach", "ann", "hello")
    await rig.sees("pairing code", "coach")
    assert "coach-bot  ready" in (await house.cli("channels", "status")).stdout
    assert "madang pairing approve slack" in (await house.cli("channels", "unanswered")).stdout
    await house.stop()


async def test_files_beyond_the_limit_are_reported(on_slack, slack):
    await (rig := on_slack).start()
    space = slack.workspace
    files = [space.keep(Upload(f"{number}.txt", "text/plain", b"x")) for number in range(31)]
    chat = space.direct(space.app("default"), ann := slack.person("ann"))
    space.add(chat, {"user": ann, "text": "&lt;&lt;files&gt;&gt;", "subtype": "file_share", "files": files}, None)
    assert any("Only the first 30 files" in each.text for each in await rig.sees("ack:files"))
    assert rig.model.requests[-1].asked.count("Attached") == 30


async def test_over_http_what_slack_could_not_deliver_is_found_without_a_restart(opened, joined, monkeypatch):
    monkeypatch.setattr("madang.channels.inbound.catchup.SWEEP_SECONDS", 0.3, raising=False)
    rig = joined(await opened(FakeSlackOverHttp()))
    await rig.start()
    await rig.ask("before")
    rig.service.gateway_url = ""  # the proxy is down
    assert await rig.ask("missed") == ["ack:before", "ack:missed"]
