"""What chat services send, with a wrong value in one place. MADANG_TEST_EXAMPLES=300 looks harder."""

import os
import traceback

import pytest

from madang.testing.channels.discord import FakeDiscord
from madang.testing.channels.discord_gateway import GatewaySession
from madang.testing.channels.kakao import FakeKakao
from madang.testing.channels.line import FakeLine
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload
from madang.testing.channels.signal import FakeSignal
from madang.testing.channels.slack import FakeSlack
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.channels.whatsapp import FakeWhatsApp

EXAMPLES = int(os.environ.get("MADANG_TEST_EXAMPLES", "16"))
# Each fake, with the method through which its events leave. The event is the last argument.
EXITS = {
    "telegram": (FakeTelegram, FakeTelegram, "_push"),
    "discord": (FakeDiscord, GatewaySession, "dispatch"),
    "slack": (FakeSlack, FakeSlack, "_deliver"),
    "signal": (FakeSignal, FakeSignal, "emit"),
    "line": (FakeLine, FakeLine, "deliver"),
    "whatsapp": (FakeWhatsApp, FakeWhatsApp, "deliver"),
}


async def press(service, number):
    if service.channel == "slack":
        await service.slash("default", "bob", "status")
    elif service.channel == "telegram":
        bob = {"id": int(service.person("bob")), "is_bot": False, "first_name": "Bob"}
        under = {"message_id": 1, "date": 1, "chat": {"id": bob["id"], "type": "private"}}
        query = {"id": str(number), "from": bob, "chat_instance": "1", "data": "/status", "message": under}
        service.push("default", "callback_query", query)


def crashes(caplog):
    """The product's own. A fake may choke on a damaged id that comes back to it."""
    logged = [(each.exc_info[1], traceback.extract_tb(each.exc_info[2])) for each in caplog.records if each.exc_info]
    return [error for error, frames in logged if "/testing/" not in frames[-1].filename]


@pytest.mark.parametrize("channel", EXITS)
async def test_a_damaged_event_stops_neither_the_account_nor_its_chat(house, damage, caplog, monkeypatch, channel):
    fake, sender, method = EXITS[channel]
    send = getattr(sender, method)
    async with fake() as service:
        rig, rooms = Rig(house, service), ["lounge"] if "rooms" in service.abilities else []
        rig.add(rooms=rooms)
        await rig.start()
        with monkeypatch.context() as patch:
            patch.setattr(sender, method, lambda *given: send(*given[:-1], damage(given[-1])))
            if method == "deliver":  # a webhook that is refused is not tried again
                patch.setattr(sender, method, lambda _, account, __, body: service.post_webhook(account, damage(body)))
            for number in range(EXAMPLES):
                room = rooms[0] if rooms and number % 2 else None
                file = Upload("a.txt", "text/plain", b"a") if number % 3 == 2 else None
                await service.say("default", "bob", "/status", room=room, mention=bool(room), file=file)
                await press(service, number)
        await rig.ask("alone", person="bob")
        for room in rooms:
            await rig.ask("together", person="bob", room=room, mention=True)
        assert (await rig.statuses())["default"]["state"] == "ready"
        await house.stop()
    assert not crashes(caplog)


async def test_a_damaged_message_in_the_history_is_reported_and_holds_up_no_other(house):
    async with FakeSlack() as slack:
        (rig := Rig(house, slack)).add()
        await rig.start()
        await rig.ask("before")
        await house.stop()
        await slack.say("default", "ann", "Look", file=Upload(7, "text/plain", b"a"))
        await slack.say("default", "ann", "<<after>>")
        await rig.start()
        await rig.sees("ack:after")
        await rig.reports("attachments.0.name has the wrong type")
        await house.stop()


async def test_a_damaged_skill_request_is_answered_or_refused(house, damage, caplog):
    async with FakeKakao() as kakao:
        (rig := Rig(house, kakao)).add()
        await rig.start()
        address, headers = f"{house.url}/channels/kakao/default", {"X-Madang-Secret": "secret-of-default"}
        for _ in range(EXAMPLES):
            body = damage(kakao.payload("bob", "/status", None))
            async with kakao.http.post(address, json=body, headers=headers) as response:
                assert response.status in (200, 400), body
        await rig.ask("alone", person="bob")
        await house.stop()
    assert not crashes(caplog)
