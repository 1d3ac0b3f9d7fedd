import asyncio

import pytest

from madang.channels.outbound.posts import spoken
from madang.testing import Reply, eventually
from madang.testing.channels.slack_api import SlackRefusal

LOOK = [("read", {"path": "x"})]


@pytest.fixture
def rig(on_slack):
    on_slack.add(streaming={"intervalSeconds": 0.02})
    return on_slack


async def previewed(rig, first, *later, process=False):
    """Start a turn that streams `first` and then waits. Returns what lets it go on."""
    rig.model.script(Reply(first, calls=LOOK if later else (), hold=(hold := asyncio.Event())), *later)
    await rig.start(process=process)
    await rig.service.say("default", "ann", "go")
    await rig.sees(first[-3:])
    return hold


async def test_a_preview_past_the_byte_limit_continues_in_a_new_message(rig):
    hold = await previewed(rig, "가" * 1400 + " 끝입니다")
    before = await rig.service.shown("default", person="ann")
    hold.set()
    *answer, _ = await rig.ask("next")
    assert len(before) == len(answer) == 2
    assert "".join(answer).count("가") == 1400


async def test_a_short_answer_removes_the_rest_of_a_long_preview(rig):
    (await previewed(rig, "가" * 1400 + " 끝입니다", '{"short": 1}')).set()  # JSON gets nothing in front
    assert await rig.ask("next") == ['{"short": 1}', "ack:next"]


@pytest.mark.parametrize(("closing", "more"), [("기록했어요.", "\n\n기록했어요."), ("NO_REPLY", ""), ("", "")])
async def test_an_answer_that_was_previewed_beside_a_call_stays_once(rig, closing, more):
    answer = "호주의 수도는 캔버라입니다"
    note = Reply(answer, calls=[("memory_note", {"text": "Asked about Australia"})], hold=(hold := asyncio.Event()))
    rig.model.script(note, Reply(closing))
    await rig.start()
    await rig.service.say("default", "ann", "go")
    await rig.sees(answer)
    hold.set()
    await rig.model.wait_for(2)  # or the next message would join the turn
    assert await rig.ask("next") == [answer + more, "ack:next"]


async def test_a_turn_that_ends_silent_takes_its_preview_away(rig):
    (await previewed(rig, "잠깐 볼게요", "NO_REPLY")).set()

    async def is_empty():
        return not await rig.service.shown("default", person="ann")

    await eventually(is_empty)


async def test_a_failure_replaces_the_preview_with_its_notice(rig):
    (await previewed(rig, "잠깐 볼게요", Reply("no", status=400))).set()
    notice, _ = await rig.ask("next")
    assert notice != "잠깐 볼게요"


async def test_a_preview_whose_reply_was_lost_is_still_finished_in_place(rig):
    rig.service.fail_next("lost_reply")
    (await previewed(rig, "잠깐 볼게요", "Done.")).set()
    assert await rig.ask("next") == ["Done.", "ack:next"]


async def test_an_answer_survives_the_deletion_of_its_preview(rig):
    hold = await previewed(rig, "잠깐 볼게요", "Done.")
    (preview,) = await rig.service.shown("default", person="ann")
    chat, item = rig.service.workspace.locate(preview.id)
    rig.service.workspace.chats[chat].messages.remove(item)
    hold.set()
    assert await rig.ask("next") == ["Done.", "ack:next"]


async def test_a_preview_that_can_no_longer_be_edited_does_not_stay_beside_the_answer(rig, monkeypatch):
    def refuse(app, given):
        raise SlackRefusal("edit_window_closed")

    hold = await previewed(rig, "잠깐 볼게요", "Done.")
    monkeypatch.setattr(rig.service.workspace, "_chat_update", refuse)
    rig.add(streaming="off")
    hold.set()
    assert await rig.ask("next") == ["Done.", "ack:next"]


async def test_the_typing_sign_shows_in_a_thread_and_ends_with_a_silent_turn(rig):
    rig.model.script(Reply("NO_REPLY", hold=(hold := asyncio.Event())))
    await rig.start()
    thread = await rig.service.open_thread("default", "bob", "lounge", "a root")
    await rig.service.say("default", "ann", "hm", room="lounge", thread=thread, mention=True)
    await eventually(lambda: rig.service.workspace.statuses.get(thread))
    hold.set()
    await eventually(lambda: rig.service.workspace.statuses[thread] == "")


async def test_after_a_kill_the_answer_replaces_the_old_preview(rig):
    await previewed(rig, "잠깐 볼게요", "Done.", process=True)
    await rig.house.kill()
    await rig.start()
    assert await rig.ask("next") == ["Done.", "ack:next"]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("**NO_REPLY**", ""),
        ("Saved it. NO_REPLY", "Saved it."),
        ("NO_REPLY\n\nOn second thought, yes.", "On second thought, yes."),
        ("The word for silence is NO_REPLY", "The word for silence is NO_REPLY"),
    ],
)
def test_signals_for_the_gateway_are_not_shown(written, shown):
    assert spoken(written) == shown
