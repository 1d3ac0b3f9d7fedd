import asyncio
import base64

import aiohttp
import pytest

from madang.channels.adapters.kakao import KakaoTexts
from madang.channels.adapters.kakao.adapter import KakaoAdapter
from madang.channels.adapters.kakao.held import HeldAnswers
from madang.channels.adapters.kakao.wire import trusted
from madang.channels.contract import Button, Destination
from madang.core.delivery import Outgoing
from madang.core.errors import StorageError
from madang.store.channel_log import ChannelLog
from madang.testing import eventually
from madang.testing.channels.contract import ChannelContract
from madang.testing.channels.kakao import FakeKakao
from madang.testing.channels.kinds import picture, widths_seen
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload
from madang.testing.model_replies import Reply
from tests.support.pictures import png

TEXTS = KakaoTexts()
HURRIED = {"replySeconds": 0.05}


class TestContract(ChannelContract):
    make_service = FakeKakao

    async def test_it_works_where_a_proxy_is_the_only_way_out(self, rig, proxy):
        """Only a slow answer needs a connection of the gateway's own."""
        (rig.house.home.path / ".env").write_text(proxy.dotenv())
        rig.add(**HURRIED)
        await rig.start()
        rig.model.gate.clear()
        await rig.service.say("default", "ann", "<<slow>>")
        rig.model.gate.set()
        assert await eventually(lambda: screen(rig.service)) == [("ack:slow", "callback")]
        assert proxy.seen


@pytest.fixture
async def kakao(opened):
    return await opened(FakeKakao())


@pytest.fixture
def rig(house, kakao):
    return Rig(house, kakao)


def screen(kakao, person="ann"):
    return [(bubble.text, bubble.way) for bubble in kakao.bubbles("default", person)]


async def press_more(kakao):
    await kakao.press("default", "ann", kakao.bubbles("default", "ann")[-1].id, TEXTS.more)


async def hold(rig, key, message):
    """Send as a job would, and wait until the adapter has taken it."""
    await rig.house.services.runtime.send(key, Destination("kakao", "default", rig.service.person("ann")), message)

    async def sent():
        return (await rig.house.services.store.outbox.get(key)).state == "sent"

    await eventually(sent)


async def test_a_quick_answer_is_the_response_itself(rig, kakao):
    rig.add(replySeconds=4.5)
    await rig.start()

    async def answered_at_once():  # a busy machine may miss the deadline once
        await kakao.say("default", "ann", "<<quick>>")
        return ("ack:quick", "response") in screen(kakao)

    assert await eventually(answered_at_once)


async def test_a_slow_answer_comes_once_by_callback(rig, kakao):
    rig.add(**HURRIED)
    await rig.start()
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<slow>>")
    assert kakao.called("response") == [{"version": "2.0", "useCallback": True, "data": {"text": TEXTS.waiting}}]
    rig.model.gate.set()
    assert await eventually(lambda: screen(kakao)) == [("ack:slow", "callback")]
    assert [each.text for each in await kakao.shown("default", person="ann")] == ["ack:slow"]


async def test_on_a_slow_disk_the_callback_still_follows_the_response(rig, kakao, monkeypatch):
    save = KakaoAdapter._save_callbacks

    async def on_a_slow_disk(adapter):
        monkeypatch.setattr(KakaoAdapter, "_save_callbacks", save)
        rig.model.gate.set()
        await asyncio.sleep(1)
        await save(adapter)

    monkeypatch.setattr(KakaoAdapter, "_save_callbacks", on_a_slow_disk)
    rig.add(**HURRIED)
    await rig.start()
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<slow>>")
    assert not kakao.violations
    assert await eventually(lambda: screen(kakao)) == [("ack:slow", "callback")]


async def test_an_open_callback_survives_a_kill(rig, house, kakao):
    rig.add(**HURRIED)
    await rig.start(process=True)
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<slow>>")
    await rig.model.wait_for(1)
    await house.kill()
    rig.model.gate.set()
    await rig.start()
    assert await eventually(lambda: screen(kakao)) == [("ack:slow", "callback")]


@pytest.mark.parametrize("way", ["response", "callback"])
async def test_an_answer_too_late_for_either_waits_behind_a_button(rig, kakao, way):
    kakao.callbacks = way == "callback"
    rig.add(**HURRIED, callbackSeconds=0.1)
    await rig.start()
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<late>>")
    assert await eventually(lambda: screen(kakao)) == [(TEXTS.waiting, way)]
    rig.model.gate.set()

    async def fetched():
        await eventually(lambda: len(screen(kakao)) == len(kakao.called("response")))
        return screen(kakao)[-1][0] == "ack:late" or await press_more(kakao)

    await eventually(fetched)
    assert len(rig.model.requests) == 1


@pytest.mark.parametrize("failure", ["expired", "bad_gateway"])
async def test_a_failed_callback_keeps_the_answer_for_the_next_utterance(rig, kakao, failure):
    rig.add(**HURRIED)
    await rig.start()
    kakao.callback_seconds = -1 if failure == "expired" else 60
    kakao.fail_next("bad_gateway", failure == "bad_gateway")
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<first>>")
    rig.model.gate.set()
    await rig.reports("A callback failed")
    kakao.callback_seconds = 60
    assert await rig.ask("second") == ["ack:first", "ack:second"]


async def test_a_page_shown_just_before_a_stop_is_not_shown_again(rig, house, kakao, monkeypatch):
    drop = HeldAnswers.drop

    async def on_a_slow_disk(*arguments):
        await asyncio.sleep(0.3)
        await drop(*arguments)

    monkeypatch.setattr(HeldAnswers, "drop", on_a_slow_disk)
    rig.add()
    await rig.start()
    assert await rig.ask("first") == ["ack:first"]
    await house.stop()
    await rig.start()
    assert await rig.ask("second") == ["ack:first", "ack:second"]


async def test_overflow_waits_behind_the_button_across_a_restart(rig, house, kakao):
    rig.add()
    await rig.start()
    await hold(rig, "long", Outgoing("가" * 4500))
    await kakao.say("default", "ann", "/more")
    assert [len(text) for text, _ in screen(kakao)] == [1000] * 3
    await house.stop()
    await rig.start()
    await press_more(kakao)
    assert [len(text) for text, _ in screen(kakao)] == [1000] * 4 + [500]
    assert kakao.bubbles("default", "ann")[-1].buttons == {}
    assert rig.model.requests == []


async def test_a_jobs_result_waits_for_its_own_person_and_comes_first(rig, kakao):
    rig.add()
    await rig.start()
    await hold(rig, "job", Outgoing("**Morning** report"))
    assert await rig.ask("other", person="bob") == ["ack:other"]
    assert await rig.ask("own") == ["Morning report", "ack:own"]


async def test_a_question_with_buttons_is_shown_while_its_turn_still_runs(rig, kakao):
    rig.add(**HURRIED)
    await rig.start()
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<work>>")
    await hold(rig, "question", Outgoing("May I?", buttons=(Button("Allow this once, please", "/approve 1"),)))
    (bubble,) = await eventually(lambda: kakao.bubbles("default", "ann"))
    assert (bubble.text, bubble.buttons) == ("May I?", {"Allow this onc": "/approve 1", TEXTS.more: "/more"})


async def test_overlapping_utterances_are_each_answered_once_in_order(rig, kakao):
    rig.add(**HURRIED)
    await rig.start()
    await asyncio.gather(*(kakao.say("default", person, f"<<{person}>>") for person in ("ann", "bob")))
    for number in range(5):
        await kakao.say("default", "ann", f"<<{number}>>")
    texts = [each.text for each in await rig.sees("ack:4")]
    assert texts == ["ack:ann", *(f"ack:{number}" for number in range(5))]


async def test_a_photo_reaches_the_model(rig, kakao):
    rig.add()
    await rig.start()
    photo = Upload("cat.png", "image/png", png(1, 1))
    await kakao.say("default", "ann", "", file=photo)
    assert (await rig.model.wait_for(1)).images == [base64.b64encode(photo.data).decode()]


async def test_several_addresses_are_the_files_of_one_message(rig, kakao):
    rig.add()
    await rig.start()
    files = [picture(11), picture(12), Upload("talk.m4a", "audio/mp4", b"sound")]
    await kakao.say("default", "ann", "{}, {}\n{}".format(*map(kakao.address_of, files)))
    request = await rig.model.wait_for(1)
    assert widths_seen(rig) == [11, 12]
    assert "file.m4a" in request.asked
    assert "signature" not in request.asked


async def test_an_utterance_that_could_not_be_stored_is_said_to_be_lost(rig, kakao, monkeypatch):
    rig.add()
    await rig.start()

    async def full(*_, **__):
        raise StorageError("The disk is full.")

    monkeypatch.setattr(ChannelLog, "add", full)
    await kakao.say("default", "ann", "hello")
    assert screen(kakao) == [(TEXTS.not_received, "response")]


async def test_only_a_well_formed_direct_request_with_the_accounts_secret_is_taken(rig, house, kakao):
    rig.add()
    rig.add("other")
    await rig.start()
    good, group = kakao.payload("ann", "hello"), kakao.payload("ann", "hello")
    group["userRequest"]["chat"] = {"id": "room", "type": "botGroupKey"}
    cases = [("", good, 401), ("secret-of-other", good, 401)]
    cases += [("secret-of-default", body, 400) for body in ([], {"userRequest": {"utterance": 1}}, group)]
    async with aiohttp.ClientSession() as http:
        for secret, body, status in cases:
            address, headers = f"{house.url}/channels/kakao/default", {"X-Madang-Secret": secret}
            async with http.post(address, json=body, headers=headers) as response:
                assert response.status == status
    assert rig.model.requests == []


async def test_a_callback_address_elsewhere_is_not_called(rig, kakao):
    rig.add(**HURRIED, apiRoot=None)
    await rig.start()
    rig.model.gate.clear()
    await kakao.say("default", "ann", "<<slow>>")
    rig.model.gate.set()
    await rig.sees("ack:slow")
    assert kakao.called("callback") == []
    await rig.reports("callback address was ignored")


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        ("https://bot-api.kakao.com/v1/callback/a%3Ab", True),
        ("http://bot-api.kakao.com/", False),
        ("https://bot-api.kakao.com:8443/", False),
        ("https://notkakao.com/", False),
        ("https://kakao.com.example.test/", False),
        ("https://kakao.com@example.test/", False),
        ("https://example.test/.kakao.com", False),
        ("https://[", False),
        ("", False),
    ],
)
def test_only_https_under_kakaos_domain_is_trusted(address, allowed):
    assert bool(trusted(address, "kakao.com", None)) == allowed


async def test_a_command_is_approved_with_a_quick_reply(rig, house, kakao):
    house.configure(tools={"exec": {"mode": "ask"}})
    rig.add()
    await rig.start()
    await kakao.say("default", "ann", '[[tool exec {"command": "touch made"}]] <<done>>')
    question = (await rig.sees("touch made"))[-1]
    assert not (house.workspace / "made").exists()
    await kakao.press("default", "ann", question.id, "Allow once")
    await rig.sees("ack:done")
    assert (house.workspace / "made").exists()


async def test_more_after_a_restart_knows_that_an_answer_is_coming(rig, house, kakao):
    rig.add(**HURRIED)
    kakao.callbacks = False
    rig.model.script(Reply("never", hold=asyncio.Event()), Reply("the answer", hold=(hold := asyncio.Event())))
    await rig.start(process=True)
    await kakao.say("default", "ann", "think")
    await rig.model.wait_for(1)
    await house.kill()
    await rig.start()
    await press_more(kakao)
    hold.set()
    assert screen(kakao)[-1] == (TEXTS.waiting, "response")
    await rig.sees("the answer")
