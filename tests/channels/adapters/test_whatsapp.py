import pytest

from madang.core.commands import ChatCommand
from madang.core.delivery import Button, Outgoing
from madang.core.identity import Destination
from madang.testing import eventually
from madang.testing.channels.contract import PIXEL, ChannelContract
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload
from madang.testing.channels.whatsapp import FakeWhatsApp
from madang.testing.model_replies import Reply

HOUR = 3600


class TestWhatsApp(ChannelContract):
    make_service = FakeWhatsApp


@pytest.fixture
async def rig(opened, joined):
    return joined(await opened(FakeWhatsApp()))


async def failure(rig):
    async def failed():
        return [each for each in await rig.house.services.store.outbox.undelivered() if each.state == "failed"]

    return (await eventually(failed))[0]


async def test_only_the_verify_token_and_the_app_secret_open_the_webhook(rig):
    await rig.start()
    meta, url = rig.service, f"{rig.house.url}/channels/whatsapp/default"
    for token, status in (("the-verify-token", 200), ("wrong", 403)):
        query = {"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": "1158201444"}
        async with meta.http.get(url, params=query) as response:
            assert (response.status, await response.text() == "1158201444") == (status, status == 200)
    forged = meta.webhook("default", **meta.written("default", "ann", "text", {"body": "<<forged>>"}))
    assert await meta.post_webhook("default", forged, signer="another secret") == 401
    async with meta.http.post(url, json=forged) as response:
        assert response.status == 401
    await rig.reports("Check appSecret")
    assert await meta.post_webhook("default", ["not", "an", "object"]) == 400
    assert await rig.ask("real") == ["ack:real"]


async def test_numbers_that_share_an_apps_webhook_keep_their_personas(rig):
    rig.house.configure(agents={"entries": {"main": {"default": True}, "coach": {}}})
    rig.add("coach", agent="coach")
    rig.house.write("SOUL.md", "persona-of-coach", "coach")
    await rig.start()
    meta = rig.service
    for account, status in (("coach", 200), ("unknown", 503)):
        body = meta.webhook(account, **meta.written(account, "ann", "text", {"body": f"<<{account}>>"}))
        assert await meta.post_webhook("default", body) == status
    await rig.sees("ack:coach", "coach")
    assert "persona-of-coach" in rig.model.requests[0].system
    await rig.reports("No running account")
    assert await rig.ask("own") == ["ack:own"]


async def test_a_batch_is_taken_in_order_past_what_cannot_be_read(rig):
    await rig.start()
    meta = rig.service
    batch = [
        meta.written("default", "ann", "text", {"body": "<<second>>"}),
        meta.written("default", "ann", "text", {"no": "body"}, ago=9),
        meta.written("default", "ann", "unsupported", {}, ago=7),
        meta.written("default", "ann", "location", {"name": "<<first>>", "latitude": 37.5, "longitude": 127}, ago=5),
    ]
    messages, delivered = [each["messages"][0] for each in batch], {"id": "wamid.1", "status": "delivered"}
    body = meta.webhook("default", contacts=batch[0]["contacts"], messages=messages, statuses=[delivered])
    for message in messages:
        await meta.deliver("default", message["id"], body)
    malformed, unsupported, *answers = await rig.sees("ack:second")
    assert "cannot be read" in malformed.text
    assert "cannot be read" in unsupported.text
    assert [each.text for each in answers] == ["ack:first", "ack:second"]
    assert "37.5, 127" in rig.model.requests[0].asked
    assert "Ann" in rig.model.requests[0].asked
    assert "unsupported" in (await rig.unanswered())[0]["reason"]


async def test_outside_the_window_a_post_is_kept_and_the_reason_is_plain(rig):
    await rig.start()
    meta, services = rig.service, rig.house.services
    await meta.write("default", "ann", "text", {"body": "<<old>>"}, ago=30.5 * HOUR)
    kept = await failure(rig)
    assert "last wrote 30 hours ago" in kept.error
    assert "within 24 hours" in kept.error
    await rig.reports("within 24 hours")
    assert not meta.called("text")

    await rig.ask("back")
    # Meta repeats a webhook for days, so an old message can arrive after a new one.
    await meta.write("default", "ann", "text", {"body": "<<late>>"}, ago=40 * HOUR)
    await rig.sees("ack:late")
    await services.store.outbox.retry(kept.id)
    services.runtime.outbox.wake()
    await rig.sees("ack:old")

    await services.runtime.send("cold", Destination("whatsapp", "default", meta.person("bob")), Outgoing("hello"))
    assert "has not written" in (await failure(rig)).error


async def test_a_failure_that_meta_reports_later_shows_in_explain(rig):
    await rig.start()
    await rig.ask("hi")

    async def recorded():
        return not await rig.house.services.store.outbox.undelivered()

    await eventually(recorded)
    (answer,) = await rig.service.shown("default", person="ann")
    await rig.service.report_failure("default", "ann", answer.id, 131047)
    await rig.reports("within 24 hours")
    assert "within 24 hours" in str(await rig.house.explain())


async def test_a_person_admitted_while_their_number_was_hidden_stays_admitted(rig):
    meta = rig.service
    rig.add(allowFrom=[meta.scoped_id("cho"), meta.person("bob")[1:]])
    await rig.start()
    meta.hidden.add("cho")
    await rig.ask("hidden", person="cho")
    meta.hidden.clear()
    assert await rig.ask("shown", person="cho") == ["ack:hidden", "ack:shown"]
    assert await rig.ask("no-plus", person="bob") == ["ack:no-plus"]


async def test_many_long_buttons_under_a_long_text_all_work(rig):
    async def choose(input, rest):
        buttons = tuple(Button(f"A label that is far too long {n}", f"/choose {n}{'x' * 300}") for n in range(4))
        return f"chose {rest[0]}" if rest else Outgoing("word " * 400, buttons=buttons)

    await rig.start()
    rig.house.services.extensions.commands.append(ChatCommand("choose", "Choose", choose))
    await rig.service.say("default", "ann", "/choose")
    text, row, _ = await rig.sees(lambda message: len(message.buttons) == 1)
    await rig.service.press("default", "ann", row.id, row.buttons[2])
    await rig.sees("chose 2")
    assert text.text.count("word") == 400


async def test_markup_quotes_reactions_and_pictures(rig):
    rig.add(replyToMode="all")
    (rig.house.workspace / "dot.png").write_bytes(PIXEL)
    calls = [("message", {"action": "react", "emoji": "👍"}), ("message", {"action": "send", "media": "dot.png"})]
    rig.model.script(Reply(calls=calls), "**Bold** _it_ ~~no~~ [docs](https://example.org/a)")
    await rig.start()
    meta = rig.service
    asked = await meta.say("default", "ann", "hello")
    picture, _ = await rig.sees("Bold")
    (sent,) = meta.called("text")
    assert sent["text"]["body"] == "*Bold* _it_ ~no~ docs (https://example.org/a)"
    assert sent["context"]["message_id"] == meta.called("reaction")[0]["reaction"]["message_id"] == asked
    assert picture.files[0].data == PIXEL
    assert meta.called("image")
    await meta.write("default", "ann", "text", {"body": "<<this>>"}, context={"id": asked})
    await rig.sees("ack:this")
    assert "It replies to" in rig.model.requests[-1].asked
    assert "hello" in rig.model.requests[-1].asked


async def test_the_token_is_not_sent_to_another_address_for_a_file(rig):
    async with FakeWhatsApp() as elsewhere:
        rig.service.media_root = elsewhere.url
        await rig.start()
        shown = await rig.ask("look", file=Upload("dot.png", "image/png", PIXEL))
    assert "must not get the access token" in shown[0]


async def test_a_config_for_whatsapp_web_gets_a_plain_notice(house):
    house.configure(channels={"whatsapp": {"allowFrom": ["+15555550123"], "groups": {"*": {"requireMention": True}}}})
    await house.start()
    status = await Rig(house, FakeWhatsApp()).reports("cannot link a phone by QR code")
    assert status["state"] == "failed"
    assert "channels.whatsapp.accessToken" in status["lastError"]
    assert (await house.say("<<still>>")).text == "ack:still"


@pytest.mark.parametrize("subscribed", [False, True])
async def test_the_app_is_subscribed_to_the_business_account_unless_it_is_already(rig, subscribed):
    meta = rig.service
    meta.subscribed = subscribed
    await rig.start()
    await eventually(lambda: meta.subscribed and meta.called("GET subscribed_apps"))
    assert await rig.ask("heard") == ["ack:heard"]
    assert len(meta.called("POST subscribed_apps")) == (0 if subscribed else 1)


async def test_a_subscription_that_cannot_be_checked_shows_in_the_status(rig):
    rig.service.may_manage = False
    await rig.start()
    assert (await rig.reports("may not be subscribed"))["state"] == "ready"


async def test_the_dashboards_sample_event_is_taken_and_starts_no_turn(rig):
    await rig.start()
    meta = rig.service
    sample = meta.webhook("default", **meta.written("default", "ann", "text", {"body": "this is a text message"}))
    sample["entry"][0]["changes"][0]["value"]["metadata"]["phone_number_id"] = "123456123"
    assert await meta.post_webhook("default", sample) == 200
    assert await rig.ask("real") == ["ack:real"]
