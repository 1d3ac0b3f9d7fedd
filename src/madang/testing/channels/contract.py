"""The suite that every channel passes, against a real gateway. It needs pytest-asyncio in its `auto` mode.

class TestMyChannel(ChannelContract):
    make_service = FakeMyService

A service that needs a fixture, such as a real server that its tests share, overrides the `service` fixture instead.
"""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, ClassVar

import pytest

from madang.channels.outbound.targets import resolve_target
from madang.core.commands import ChatCommand
from madang.core.delivery import Button, Outgoing
from madang.core.errors import StorageError
from madang.core.runs import Input
from madang.store.channel_log import ChannelLog
from madang.testing.channels.answers import AnswersContract
from madang.testing.channels.kinds import MessageKindsContract
from madang.testing.channels.loopback import LoopbackService
from madang.testing.channels.refusals import RefusedTokenContract
from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Ability, ChatService, Upload, needs
from madang.testing.channels.voice import VoiceContract
from madang.testing.household import Household, eventually
from madang.testing.model_replies import Reply
from madang.testing.proxy import RecordingProxy

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
QUICK_PREVIEWS = {"intervalSeconds": 0.02}


def disk_full_once(monkeypatch: pytest.MonkeyPatch) -> asyncio.Event:
    """The next message that arrives cannot be stored. The event is set once that has happened."""
    add = ChannelLog.add
    happened = asyncio.Event()

    async def fail(*_: object, **__: object) -> None:
        monkeypatch.setattr(ChannelLog, "add", add)
        happened.set()
        raise StorageError("The disk is full.")

    monkeypatch.setattr(ChannelLog, "add", fail)
    return happened


class ChannelContract(MessageKindsContract, AnswersContract, RefusedTokenContract, VoiceContract):
    """Subclass this and set `make_service` to test a channel."""

    make_service: ClassVar[Callable[[], ChatService]]

    @pytest.fixture
    def service(self) -> ChatService:
        return type(self).make_service()

    @pytest.fixture
    async def rig(self, service: ChatService, request: pytest.FixtureRequest, tmp_path: Path) -> AsyncIterator[Rig]:
        needed: frozenset[Ability] = getattr(request.function, "abilities", frozenset())
        some: frozenset[Ability] = getattr(request.function, "any_of", frozenset())
        if lacking := (needed - service.abilities) or (some.isdisjoint(service.abilities) and some):
            pytest.skip(f"{service.channel} has no {', '.join(sorted(lacking))}")
        async with service, Household(tmp_path) as house:
            house.configure(messages={"queue": {"mode": "followup"}})
            rig = Rig(house, service)
            rig.add()
            yield rig
        assert not service.violations

    @pytest.fixture
    async def proxy(self, rig: Rig, tmp_path: Path) -> AsyncIterator[RecordingProxy]:
        """Moves the service to a name that only the proxy knows."""
        pytest.importorskip("trustme")
        async with RecordingProxy(tmp_path) as proxy:
            keys = rig.house.config["channels"][rig.service.channel]["accounts"]["default"]
            rig.add(**{key: proxy.far(value) for key, value in keys.items() if isinstance(value, str)})
            if isinstance(rig.service, LoopbackService):  # for the addresses of its socket and its files
                rig.service.url = proxy.far(rig.service.url)
            yield proxy
            await rig.house.stop()

    async def test_it_works_where_a_proxy_is_the_only_way_out(self, rig: Rig, proxy: RecordingProxy) -> None:
        (rig.house.home.path / ".env").write_text(proxy.dotenv())
        await rig.start()
        assert await rig.ask("text") == ["ack:text"]
        if "files_in" in rig.service.abilities:
            await rig.ask("image", file=Upload("dot.png", "image/png", PIXEL))
            assert base64.b64encode(PIXEL).decode() in json.dumps(rig.model.requests[-1].body)
        if "files_out" in rig.service.abilities:
            rig.house.write("plan.txt", "the plan")
            rig.model.script(Reply(calls=[("message", {"action": "send", "media": "plan.txt"})]))
            await rig.ask("file")
            shown = await rig.service.shown("default", person="ann")
            assert [file.data for each in shown for file in each.files] == [b"the plan"]
        assert proxy.seen

    @needs("bad_token")  # such an account calls the service when it starts
    async def test_a_proxy_that_refuses_is_named_without_its_password(self, rig: Rig, proxy: RecordingProxy) -> None:
        (rig.house.home.path / ".env").write_text(proxy.dotenv(HTTPS_PROXY=f"http://ann:mistyped@{proxy.address}"))
        await rig.house.start()
        status = await rig.reports(f"The proxy http://{proxy.address} (HTTPS_PROXY) wants a valid login")
        assert "mistyped" not in status["lastError"]

    async def test_direct_messages_are_answered_once_each_and_in_order(self, rig: Rig) -> None:
        await rig.start()
        for number in range(3):
            await rig.service.say("default", "ann", f"안녕 <<m{number}>>")
        assert await rig.ask("last") == ["ack:m0", "ack:m1", "ack:m2", "ack:last"]
        assert rig.service.person("ann") in rig.model.requests[0].asked
        assert "안녕 <<m0>>" in rig.model.requests[0].asked
        assert (await rig.statuses())["default"]["lastEventAt"]

    async def test_a_stranger_gets_a_code_and_their_words_reach_no_model(self, rig: Rig) -> None:
        await rig.start()
        await rig.service.say("default", "eve", "words of a stranger")
        shown = await rig.sees("pairing code", person="eve")
        assert re.search(r"\b[A-HJ-NP-Z2-9]{8}\b", shown[0].text)
        await rig.ask("owner")
        assert not any("words of a stranger" in request.text for request in rig.model.requests)
        assert (await rig.unanswered())[0]["text"] == ""

    async def test_two_accounts_keep_their_personas(self, rig: Rig) -> None:
        rig.house.configure(agents={"entries": {"main": {"default": True}, "coach": {}}})
        rig.add("coach", agent="coach")
        for agent in ("main", "coach"):
            rig.house.write("SOUL.md", f"persona-of-{agent}", agent)
        rig.model.responder = lambda request: re.findall(r"persona-of-\w+", request.system)[0]
        await rig.start()
        for account, agent in (("coach", "coach"), ("default", "main")):
            await rig.service.say(account, "ann", f"said-to-{account}")
            assert [each.text for each in await rig.sees("persona-of", account)] == [f"persona-of-{agent}"]
        assert "said-to-coach" not in rig.model.requests[-1].text

    @needs("bad_token")
    async def test_a_bad_token_fails_its_own_account_alone(self, rig: Rig) -> None:
        rig.add("broken", **rig.service.bad_account())
        await rig.start()
        broken = (await rig.statuses())["broken"]
        assert broken["state"] == "failed"
        assert broken["lastError"]
        assert await rig.ask("fine") == ["ack:fine"]

    async def test_a_long_answer_is_split_and_nothing_is_lost(self, rig: Rig) -> None:
        rig.model.script("😀" * 2500 + "한" * 2500 + " THE-END")
        await rig.start()
        await rig.service.say("default", "ann", "go on")
        whole = "".join(each.text for each in await rig.sees("THE-END"))
        assert (whole.count("😀"), whole.count("한")) == (2500, 2500)

    async def test_model_text_is_rendered_and_pings_nobody(self, rig: Rig) -> None:
        rig.model.script("**마감(금요일)**은 @everyone @here <!channel> done")
        await rig.start()
        await rig.service.say("default", "ann", "when?")
        (shown,) = await rig.sees("done")
        assert "마감(금요일)은" in shown.text.replace("\u200b", "")
        assert not shown.pings_everyone

    @needs("link_previews")
    async def test_no_link_is_fetched_for_a_preview(self, rig: Rig) -> None:
        links = "https://example.org/a.png, [this](https://example.org/b), `https://example.org/c` or d.example.com"
        rig.add(streaming=QUICK_PREVIEWS)
        send = ("message", {"action": "send", "message": f"By tool: {links}"})
        rig.model.script(Reply(f"Draft: {links}", calls=[send], hold=(hold := asyncio.Event())), f"{links} THE-END")
        await rig.start()
        await asyncio.gather(rig.service.say("default", "ann", "give me links"), _release_later(rig, hold))
        await rig.sees("By tool")
        await rig.sees("THE-END")
        services = rig.house.services
        channel = rig.service.channel
        target = resolve_target(services.config.current, f"{channel}:user:{rig.service.person('ann')}")
        question = Outgoing(f"May I open {links}?", buttons=(Button("Allow", "/approve 1"),), kind="notice")
        await services.runtime.send("question", target.destination, question)
        await rig.sees("May I open")
        assert rig.service.previewed == []

    @needs("link_previews")
    async def test_link_previews_can_be_switched_on(self, rig: Rig) -> None:
        rig.add(linkPreview=True, streaming="off")
        rig.model.script("See https://example.org/a THE-END")
        await rig.start()
        await rig.service.say("default", "ann", "give me a link")
        await rig.sees("THE-END")
        assert set(rig.service.previewed) == {"https://example.org/a"}

    async def test_no_reply_never_shows(self, rig: Rig) -> None:
        rig.add(streaming=QUICK_PREVIEWS)
        rig.model.script(Reply("NO_REPLY", hold=(hold := asyncio.Event())))
        await rig.start()
        await asyncio.gather(rig.service.say("default", "ann", "say nothing"), _release_later(rig, hold))
        assert await rig.ask("after") == ["ack:after"]
        assert not any("NO_" in text for text in rig.service.ever_shown)

    async def test_a_failed_turn_gets_one_short_notice(self, rig: Rig) -> None:
        rig.model.script(Reply("secret upstream detail", status=400))
        await rig.start()
        await rig.service.say("default", "ann", "break")
        await rig.sees(lambda _: True)
        notice, _ = await rig.ask("after")
        assert len(notice) < 400
        assert "Traceback" not in notice

    async def test_a_target_reaches_a_person(self, rig: Rig) -> None:
        await rig.start()
        await rig.ask("hello")
        services = rig.house.services
        channel = rig.service.channel
        target = resolve_target(services.config.current, f"{channel}:user:{rig.service.person('ann')}")
        assert target.audience == "owner"
        await services.runtime.send("report", target.destination, Outgoing("morning report"))
        await rig.sees("morning report")

    @needs("forwards")
    @pytest.mark.parametrize("command", ["/new", "/stop"])
    async def test_a_forwarded_message_is_marked_and_is_no_command(self, rig: Rig, command: str) -> None:
        await rig.start()
        await rig.ask("before")
        await rig.service.forward("default", "ann", f"{command} <<passed-on>>")
        await rig.sees("ack:passed-on")
        request = rig.model.requests[-1]
        assert "<<before>>" in request.text
        assert re.search(rf'<outside source="a forwarded message">.*{command} .*</outside>', request.asked, re.DOTALL)

    @needs("buttons")
    async def test_a_press_is_that_command_from_the_presser(self, rig: Rig) -> None:
        async def choose(input: Input, rest: str) -> str | Outgoing:
            assert input.authority.sender
            chosen = f"{input.authority.sender.id} chose {rest}"
            return chosen if rest else Outgoing("Which?", buttons=(Button("Tea", "/choose tea"),))

        await rig.start()
        rig.house.services.extensions.commands.append(ChatCommand("choose", "Choose a drink", choose))
        await rig.service.say("default", "bob", "/choose")
        (question,) = await rig.sees("Which?", person="bob")
        await rig.service.press("default", "bob", question.id, "Tea")
        await rig.sees(f"{rig.service.person('bob')} chose tea", person="bob")
        assert not rig.model.requests

    @needs("redelivery")
    async def test_a_message_delivered_twice_is_answered_once(self, rig: Rig) -> None:
        await rig.start()
        message = await rig.service.say("default", "ann", "<<once>>")
        await rig.sees("ack:once")
        await rig.service.redeliver("default", message)
        assert await rig.ask("next") == ["ack:once", "ack:next"]

    @needs("redelivery")
    async def test_a_message_that_could_not_be_stored_comes_again(
        self, rig: Rig, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        await rig.start()
        refused = disk_full_once(monkeypatch)
        await rig.ask("kept")
        assert refused.is_set()
        assert await rig.ask("next") == ["ack:kept", "ack:next"]

    @needs("rooms")
    async def test_in_a_room_a_mention_is_answered_and_skipped_talk_is_context_once(self, rig: Rig) -> None:
        rig.add(rooms=["lounge"])
        await rig.start()
        await rig.service.say("default", "bob", "lunch is at noon", room="lounge")
        await rig.service.say("default", "eve", "words of a stranger", room="lounge", mention=True)
        await rig.service.say("default", "ann", "in an unlisted room", room="attic", mention=True)
        await rig.ask("first", room="lounge", mention=True)
        assert await rig.ask("second", room="lounge", mention=True) == ["ack:first", "ack:second"]
        assert [request.text.count("lunch is at noon") for request in rig.model.requests] == [1, 1]
        assert not re.search("words of a stranger|in an unlisted room", rig.model.requests[-1].text)
        assert len({each["reason"] for each in await rig.unanswered(3)}) == 3

    @needs("threads")
    async def test_every_turn_in_a_thread_gets_what_it_has_not_seen_once(self, rig: Rig) -> None:
        rig.add(rooms=["lounge"], implicitMentions={"threadParticipation": False, "replyToBot": False})
        await rig.start()
        thread = await rig.service.open_thread("default", "bob", "lounge", "the root message")
        await rig.service.say("default", "bob", "an early reply", room="lounge", thread=thread)
        await rig.ask("first", room="lounge", thread=thread, mention=True)
        await rig.service.say("default", "bob", "a later reply", room="lounge", thread=thread)
        await rig.service.say("default", "eve", "words of a stranger", room="lounge", thread=thread)
        await rig.ask("second", room="lounge", thread=thread, mention=True)
        sent = rig.model.requests[-1].text
        for words in ("the root message", "an early reply", "a later reply", "<<first>>", "ack:first"):
            assert sent.count(words) == 1, words
        assert "words of a stranger" not in sent
        assert [each.thread for each in await rig.service.shown("default", room="lounge")] == [thread, thread]

    @needs("threads", "thread_participation")
    async def test_of_two_personas_in_a_thread_the_last_one_addressed_answers(self, rig: Rig) -> None:
        rig.house.configure(agents={"entries": {"main": {"default": True}, "coach": {"identity": {"name": "코치"}}}})
        rig.add(rooms=["lounge"])
        rig.add("coach", agent="coach", rooms=["lounge"])
        await rig.start()
        await rig.ask("hello", "coach", room="lounge", mention=True)
        where: dict[str, Any] = {
            "room": "lounge",
            "thread": await rig.service.open_thread("default", "bob", "lounge", "plans"),
        }
        await rig.ask("a1", mention=True, **where)
        await rig.ask("b1", "coach", mention=True, **where)
        await rig.ask("b2", "coach", **where)
        await eventually(lambda: _nothing_undelivered(rig))
        await rig.house.stop()
        await rig.service.say("coach", "ann", "<<b3>>", **where)
        await rig.service.say("default", "ann", "<<a2>>", mention=True, **where)
        await rig.service.say("default", "bob", "<<a3>>", **where)
        await rig.start()
        await rig.ask("b4", "coach", text="코치야", **where)
        await rig.ask("b5", "coach", **where)
        assert await rig.ask("a4", mention=True, **where) == [f"ack:a{n}" for n in range(1, 5)]
        assert (await rig.ask("b6", "coach", mention=True, **where))[1:] == [f"ack:b{n}" for n in range(1, 7)]

    @needs("previews")
    async def test_a_preview_is_finished_in_place(self, rig: Rig) -> None:
        rig.add(streaming=QUICK_PREVIEWS)
        look = Reply("Let me look first.", calls=[("read", {"path": "x"})], hold=(hold := asyncio.Event()))
        rig.model.script(look, "The whole answer.")
        await rig.start()
        await rig.service.say("default", "ann", "take your time")
        (preview,) = await rig.sees("Let me look")
        hold.set()
        (final,) = await rig.sees("The whole answer.")
        assert final.id == preview.id
        assert await rig.ask("next") == ["The whole answer.", "ack:next"]

    @needs("files_in")
    async def test_an_image_reaches_the_model_and_one_too_large_is_reported(self, rig: Rig) -> None:
        rig.add(mediaMaxMb=0.001)
        await rig.start()
        await rig.ask("small", file=Upload("dot.png", "image/png", PIXEL))
        assert base64.b64encode(PIXEL).decode() in json.dumps(rig.model.requests[-1].body)
        shown = await rig.ask("large", file=Upload("big.bin", "application/octet-stream", bytes(2000)))
        assert any("big.bin was not received" in text for text in shown)

    @needs("files_out")
    async def test_the_message_tool_sends_a_file(self, rig: Rig) -> None:
        rig.house.write("보고서.txt", "quarterly figures")
        rig.model.script(Reply(calls=[("message", {"action": "send", "media": "보고서.txt"})]))
        await rig.start()
        await rig.ask("file")
        files = [file for each in await rig.service.shown("default", person="ann") for file in each.files]
        assert [(file.name, file.data) for file in files] == [("보고서.txt", b"quarterly figures")]

    @needs("faults")
    async def test_rate_limits_and_bad_gateways_delay_but_keep_the_order(self, rig: Rig) -> None:
        rig.add(streaming="off")
        await rig.start()
        rig.service.fail_next("bad_gateway")
        rig.service.fail_next("rate_limit")
        await rig.service.say("default", "ann", "<<first>>")
        assert await rig.ask("second") == ["ack:first", "ack:second"]

    @needs("faults", "exactly_once")
    async def test_a_post_whose_reply_was_lost_is_shown_once(self, rig: Rig) -> None:
        await rig.start()
        rig.service.fail_next("lost_reply")
        await rig.service.say("default", "ann", "<<first>>")
        assert await rig.ask("second") == ["ack:first", "ack:second"]

    @needs("link", "backlog")
    async def test_a_dead_link_is_replaced_and_what_was_missed_is_answered_once(self, rig: Rig) -> None:
        rig.add(staleSeconds=1.5)
        await rig.start()
        await rig.ask("before")
        await rig.service.go_silent()
        await rig.service.say("default", "ann", "<<deaf>>")
        await rig.sees("ack:deaf")
        await rig.service.drop_links()
        assert await rig.ask("cut") == ["ack:before", "ack:deaf", "ack:cut"]

    @needs("unacknowledged")
    async def test_all_that_was_handed_over_before_a_stop_is_answered(
        self, rig: Rig, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        add = ChannelLog.add
        stopping = asyncio.Event()
        tags = [f"m{number}" for number in range(40)]

        async def slow_disk(log: ChannelLog, *messages: Any, **options: Any) -> None:
            await stopping.wait()
            await asyncio.sleep(0.05)
            await add(log, *messages, **options)

        await rig.start()
        monkeypatch.setattr(ChannelLog, "add", slow_disk)
        for tag in tags:
            await rig.service.say("default", "ann", f"<<{tag}>>")
        await asyncio.sleep(0.1)  # for the service to hand them over
        stopping.set()
        await rig.house.stop()
        await rig.start()
        assert list(dict.fromkeys(await rig.ask("last"))) == [f"ack:{tag}" for tag in (*tags, "last")]

    @needs("backlog")
    async def test_what_was_said_while_the_gateway_was_down_is_answered_in_order(self, rig: Rig) -> None:
        threads = "threads" in rig.service.abilities
        rig.add(rooms=["lounge"] if threads else [])
        await rig.start()
        thread = await rig.service.open_thread("default", "bob", "lounge", "an old thread") if threads else None
        await rig.ask("before")
        await eventually(lambda: _nothing_undelivered(rig))
        await rig.house.stop()
        for tag in ("one", "two"):
            await rig.service.say("default", "ann", f"<<{tag}>>")
        if thread:
            await rig.service.say("default", "bob", "<<in-thread>>", room="lounge", thread=thread, mention=True)
        await rig.start()
        assert await rig.ask("after") == ["ack:before", "ack:one", "ack:two", "ack:after"]
        if thread:
            assert [each.thread for each in await rig.sees("ack:in-thread", room="lounge")] == [thread]


async def _release_later(rig: Rig, hold: asyncio.Event) -> None:
    """Give a preview many chances to appear."""
    await rig.model.wait_for(1)
    await asyncio.sleep(0.2)
    hold.set()


async def _nothing_undelivered(rig: Rig) -> bool:
    return not await rig.house.services.store.outbox.undelivered()
