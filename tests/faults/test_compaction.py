"""What holds for every compaction, whatever the conversation."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from madang.agent.context.compaction import cut_point
from madang.agent.context.summary import SUMMARY
from madang.core.messages import AssistantMessage, Summary, Text, ToolCall, ToolIntent, ToolResult, UserMessage
from madang.testing import Reply

SEEDED = settings(
    max_examples=int(os.environ.get("MADANG_TEST_EXAMPLES", "100")), derandomize=True, deadline=None, database=None
)


@st.composite
def transcripts(draw):
    """Turns of steps that make several calls each. A message may join a turn after any step."""
    entries = [Summary("Earlier.")] * draw(st.booleans())
    for turn in draw(st.lists(st.lists(st.tuples(st.integers(1, 3), st.booleans()), max_size=3), max_size=5)):
        entries.append(UserMessage((Text("Go."),)))
        for count, steered in turn:
            calls = [ToolCall(f"call{len(entries)}-{n}", "read", {}) for n in range(count)]
            entries.append(AssistantMessage(tuple(calls), "fake/model", "tool_use"))
            for call in calls:
                entries += [ToolIntent(call.id), ToolResult(call.id, "read", (Text("Read."),))]
            entries += [UserMessage((Text("And this."),))] * steered
        entries.append(AssistantMessage((Text("Done."),), "fake/model", "end"))
    return entries, draw(st.lists(st.integers(0, 300), min_size=len(entries), max_size=len(entries)))


@SEEDED
@given(transcripts(), st.integers(0, 1500), st.integers(0, 1500))
def test_what_is_kept_fits_and_no_result_is_parted_from_its_call(transcript, keep, spare):
    entries, sizes = transcript
    cut = cut_point(entries, sizes, keep, keep + spare)
    kept = entries[cut:]
    assert sum(sizes[cut:]) <= keep + spare
    calls = [call.id for entry in kept if isinstance(entry, AssistantMessage) for call in entry.calls]
    assert calls == [entry.call_id for entry in kept if isinstance(entry, ToolResult)]
    assert not kept or any(not isinstance(entry, Summary) for entry in entries[:cut])


@pytest.fixture
async def cramped(house):
    """A window with room for a few messages. The model reads a file whenever it is told to go on."""
    models = [{"id": "model", "contextWindow": 8000, "maxTokens": 500}]
    house.configure(
        models={"providers": {"fake": {"models": models}}},
        agents={"defaults": {"compaction": {"keepRecentTokens": 100, "memoryFlush": {"enabled": False}}}},
    )
    house.write("long.txt", "Some words in a file. " * 150)
    return house


def reading(steps):
    def respond(request):
        if SUMMARY[:40] in request.text:
            return "They talked."
        return Reply(calls=[("read", {"path": "long.txt", "limit": steps.pop()})]) if steps else "Done."

    return respond


@pytest.mark.parametrize("mode", ["collect", "steer"])
async def test_more_messages_than_the_window_holds_are_all_read_word_for_word_in_order(cramped, mode):
    house, texts = cramped, [f"<<{n}>> {'Small talk. ' * 80}<</{n}>>" for n in range(24)]
    house.configure(messages={"queue": {"mode": mode}})
    house.model.responder = reading([1, 2, 3] if mode == "steer" else [])
    await house.start()
    house.model.gate.clear()
    await house.post("Hello.")
    await house.model.wait_for(1)
    ids = [await house.post(text) for text in texts]
    house.model.gate.set()
    answers = [await house.say(text, id=id) for text, id in zip(texts, ids, strict=True)]
    asked = [request.text for request in house.model.requests if SUMMARY[:40] not in request.text]
    first_read = [next((at for at, request in enumerate(asked) if text in request), None) for text in texts]
    assert None not in first_read
    assert first_read == sorted(first_read)
    assert {answer.status for answer in answers} == {"ok"}
    assert 1 < len({answer.run_id for answer in answers}) < len(texts)
    assert "They talked." in asked[-1]


async def test_a_long_turn_keeps_all_its_messages_word_for_word_until_it_answers(cramped):
    house, texts = cramped, [f"<<{n}>> {'Small talk. ' * 60}<</{n}>>" for n in range(2)]
    house.model.responder = reading(list(range(1, 9)))
    await house.start()
    house.model.gate.clear()
    await house.post(texts[0])
    await house.model.wait_for(1)
    joining = await house.post(texts[1])
    house.model.gate.set()
    assert (await house.say(texts[1], id=joining)).text == "Done."
    asked = [request.text for request in house.model.requests[1:] if SUMMARY[:40] not in request.text]
    assert "They talked." in asked[-1]
    assert [[request.count(text) for text in texts] for request in asked] == [[1, 1]] * len(asked)
