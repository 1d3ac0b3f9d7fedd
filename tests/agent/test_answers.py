"""An answer that is written beside a tool call is delivered, once. Narration need not be."""

import json

import pytest

from madang.agent.steps import next_step
from madang.core.messages import AssistantMessage, Text, ToolCall, ToolResult
from madang.testing import eventually
from madang.testing.backends import TOOL_PREFIX, use_backend
from madang.testing.model_server import Reply
from madang.triggers.unattended import concluded

ANSWER = "The capital of Australia is Canberra."
NOTE = ("memory_note", {"text": "Asked about Australia"})
LONG = "The parser dropped the last line of each file. It now keeps it, " + "and a new test covers that, " * 3 + "too."
CLOSINGS = [("Noted.", f"{ANSWER}\n\nNoted."), ("NO_REPLY", ANSWER), ("", ANSWER), (ANSWER, ANSWER)]


def outcome_of(*steps, closing):
    """Each step is a text and the tool that is called beside it."""
    entries = []
    for text, name, *arguments in steps:
        entries += [AssistantMessage((Text(text), ToolCall("1", name, *arguments))), ToolResult("1", name, ())]
    return next_step([*entries, AssistantMessage((Text(closing),))])


@pytest.mark.parametrize(("closing", "delivered"), CLOSINGS)
async def test_the_answer_beside_a_last_call_is_delivered(house, closing, delivered):
    house.model.script(Reply(ANSWER, calls=[NOTE]), Reply(closing))
    await house.start()

    answer = await house.say("What is the capital?")

    assert (answer.status, answer.text, answer.updates[-1].silent) == ("ok", delivered, False)


@pytest.mark.parametrize("backend", ["claude-cli", "acp"])
async def test_it_is_delivered_from_another_backend(house, backend):
    use_backend(house, backend)

    def respond(request):
        return "NO_REPLY" if request.tool_results else Reply(ANSWER, calls=[(TOOL_PREFIX + NOTE[0], NOTE[1])])

    house.model.responder = lambda request: respond(request) if request.tools else None
    await house.start()
    assert (await house.say("What is the capital?")).text == ANSWER


@pytest.mark.parametrize("call", [NOTE, ("no_such_tool", {})], ids=["ran", "refused"])
@pytest.mark.parametrize(("closing", "delivered"), CLOSINGS[:2] + CLOSINGS[3:])
@pytest.mark.parametrize("stream", [False, True])
async def test_the_api_gives_it_once(house, stream, closing, delivered, call):
    house.model.script(Reply(ANSWER, calls=[call]), Reply(closing))
    await house.start()
    body = {"model": "madang", "stream": stream, "messages": [{"role": "user", "content": "Capital?"}]}

    async with house.http.post(f"{house.url}/v1/chat/completions", json=body) as response:
        lines = [line.removeprefix("data: ") for line in (await response.text()).split("\n") if "{" in line]

    choices = [json.loads(line)["choices"][0] for line in lines]
    assert "".join(choice["delta" if stream else "message"].get("content", "") for choice in choices) == delivered


async def test_a_sub_agents_answer_reaches_its_parent(house):
    def respond(request):
        if "You are a sub-agent" in request.system:
            return "Noted." if request.tool_results else Reply(ANSWER, calls=[NOTE])
        return None

    house.model.responder = respond
    await house.start()
    await house.say('[[tool sessions_spawn {"task": "Find the capital"}]]')

    reports = await eventually(lambda: [it.asked for it in house.model.requests if "[Sub-agent" in it.asked])
    assert ANSWER in reports[0]


async def test_it_comes_with_the_notice_when_the_closing_call_fails(house):
    house.model.script(Reply(ANSWER, calls=[NOTE]), Reply("No credit", status=402))
    await house.start()

    answer = await house.say("What is the capital?")

    assert answer.status == "failed"
    assert answer.text.startswith(f"{ANSWER}\n\n")


@pytest.mark.parametrize("tool", ["memory_note", "exec"])
@pytest.mark.parametrize("closing", ["Noted.", "기록했어요.", "NO_REPLY", LONG])
@pytest.mark.parametrize(
    "text",
    [
        "42",
        "Yes.",
        "👍",
        "Canberra. Let me save that.",
        "Let me note this: the meeting is at three.",
        "I'll check the price every morning.",
        "I'll remember that.",
        "Let me ask which of the two you meant.",
        "Running a marathon is safe at your age.",
        "Checking accounts pay no interest.",
        "호주의 수도는 캔버라입니다.",
        "회의는 세 시인데 기록해 둘게요.",
        "회의는 3시예요. 메모해 둘게요.",
        "내일 아침에 확인할게요.",
        "La capitale est Canberra.",
    ],
)
def test_no_answer_is_taken_for_narration(text, closing, tool):
    assert outcome_of((text, tool), closing=closing).text.startswith(text)


@pytest.mark.parametrize("tool", ["memory_note", "read"])
@pytest.mark.parametrize("closing", [ANSWER, "NO_REPLY", "HEARTBEAT_OK"])
@pytest.mark.parametrize(
    "text",
    [
        "Let me check.",
        "Sure, let me look at your calendar, mail and notes.",
        "I'll read HEARTBEAT.md first.",
        "One moment. Checking the inbox…",
        "Let me save that.",
        "Let me ask.",
        "확인해 볼게요.",
        "잠깐 볼게요",
        "네, 잠시만요. 오늘 일정을 확인하겠습니다.",
        "메모해 둘게요.",
        "NO_REPLY",
    ],
)
def test_narration_is_left_out(text, closing, tool):
    assert outcome_of((text, tool), closing=closing).text == closing


@pytest.mark.parametrize(
    ("text", "closing", "delivered"),
    [
        ("No.", "No problem, noted.", "No.\n\nNo problem, noted."),
        (f"{ANSWER} Let me save that.", f"{ANSWER} Saved.", f"{ANSWER} Saved."),
        (f"{ANSWER} It lies inland.", ANSWER, f"{ANSWER} It lies inland."),
    ],
)
def test_only_whole_sentences_count_as_said_again(text, closing, delivered):
    assert outcome_of((text, "memory_note"), closing=closing).text == delivered


def test_an_answer_outlasts_several_closing_calls():
    steps = [(ANSWER, "read"), ("", "edit"), ("Let me note it too.", "memory_note")]
    assert outcome_of(*steps, closing="NO_REPLY").text == ANSWER


def test_a_full_answer_replaces_the_remarks_on_the_way_to_it():
    steps = [("The test fails.", "read"), ("The bug is in the parser.", "exec"), ("Let me run it again.", "exec")]
    assert outcome_of(*steps, closing=LONG).text == f"The bug is in the parser.\n\n{LONG}"


def test_what_the_message_tool_sent_is_not_sent_again():
    assert outcome_of((ANSWER, "message", {"action": "send", "message": ANSWER}), closing="NO_REPLY").silent


def test_json_for_a_program_gets_nothing_in_front():
    assert outcome_of(("Two are open.", "read"), closing='{"open": 2}').text == '{"open": 2}'


def test_a_job_that_says_it_failed_has_still_failed():
    assert concluded(outcome_of((ANSWER, "write"), closing="FAILED: the disk is full")).status == "failed"


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (("The disk is 97% full.", "memory_note"), "The disk is 97% full."),
        (("The inbox is empty, so on to the calendar.", "exec"), None),
        (("Nothing needs attention. Updating the state file.", "write"), None),
        (("The disk is half full. HEARTBEAT_OK", "write"), None),
        (("특이사항 없습니다. 기록해 둘게요.", "write"), None),
    ],
)
def test_a_heartbeat_tells_of_an_alert_and_of_nothing_else(step, told):
    outcome = concluded(outcome_of(step, closing="HEARTBEAT_OK"), chatter=300)
    assert (None if outcome.silent else outcome.text) == told


ONE, TWO = "Hi! What's on my list?", "What is the capital, and what's on my list?"
ON_THE_WAY = [
    "할 일 목록부터 볼게요!",
    "Sure! Pulling up your list.",
    "Now the list.",
    "I think it's empty, but let me check.",
]


@pytest.mark.parametrize(
    ("asked", "text", "closing", "kept"),
    [
        *((ONE, text, "Pay rent.", False) for text in ON_THE_WAY),
        ("할 일 뭐 있어?", ON_THE_WAY[0], "월세를 내야 해요.", False),
        ("What is 17 × 23? What's on my list?", "17 × 23 = 391.", "Pay rent.", True),
        ("17 × 23 + my list", "17 × 23 = 391.", "Pay rent.", True),
        (TWO, "Canberra.", "Pay rent.", True),
        ("호주 수도랑 할 일 알려줘", "캔버라예요.", "월세를 내야 해요.", True),
        ("What is the capital?", "Canberra.", "Noted.", True),
    ],
)
async def test_a_remark_before_the_look_up_that_answers_is_left_out(house, asked, text, closing, kept):
    house.write("todo.md", "- pay rent\n- 월세 내기\n")
    house.model.script(Reply(text, calls=[("read", {"path": "todo.md"})]), Reply(closing))
    await house.start()
    assert (await house.say(asked)).text == (f"{text}\n\n{closing}" if kept else closing)


@pytest.mark.parametrize("backend", ["claude-cli", "acp"])
async def test_such_a_remark_is_left_out_on_another_backend(house, backend):
    use_backend(house, backend)
    house.write("todo.md", "- pay rent\n")

    def respond(request):
        read = (f"{TOOL_PREFIX}read", {"path": "todo.md"})
        return "Pay rent." if request.tool_results else Reply("Now the list.", calls=[read])

    house.model.responder = lambda request: respond(request) if request.tools else None
    await house.start()
    assert (await house.say(ONE)).text == "Pay rent."
