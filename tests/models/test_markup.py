"""The samples follow the models' chat templates, and what users of OpenClaw, Hermes and vLLM report."""

import random

import pytest

from madang.core.events import Retrying, TextDelta
from madang.core.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult, UserMessage, text_of
from madang.core.models import ModelRequest, ToolSpec
from madang.models.draft import Draft
from madang.testing.model_server import FakeModelServer, Reply
from madang.testing.ollama import FakeOllama

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
CALL = '<tool_call>{"name":"read","arguments":{"path":"a.md"}}</tool_call>'
WRAPPED = [
    "She may mean the dentist.</think>At three.",
    "Hmm, so.\n</think>\n\nAt three.",
    "It`s the dentist. </think> At three.",
    "Hmm.\n```\nx\n```\n</think>At three.",
    "\n<think>a < b</think>\n\nAt three.",
    "<think>\n\n</think>\n\nAt three.",
    "<THINKING>Hmm.</THINKING>At three.",
    "<thought>Hmm.</thought><reasoning>So.</reasoning>At three.",
    "<REASONING_SCRATCHPAD>Hmm.</REASONING_SCRATCHPAD>At three.",
    "<seed:think>Hmm.</seed:think>At three.",
    "<think>Use <final> tags and `</think>`.</think><final>At three.</final>",
    "<think>Hmm.<final>At three.</final>",
    "<think>Hmm.</think><answer>At three.",
    "<think>Hmm.</think><response>At three.</response>",
    "<final>At three.",
    "<think>At three.",
    "At three.</think>",
    "<think/>At three.",
    "At three.<think>Was that right?</think>",
    "◁think▷Hmm.◁/think▷At three.",
    "[THINK]Hmm.[/THINK]At three.</s>",
    "<|channel>thought\nHmm.<channel|>At three.<turn|>",
    "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>At three.<|return|>",
    "<|think|>Hmm.<|end|><|begin|>assistant<|content|>At three.<|end|>",
    "<|START_THINKING|>Hmm.<|END_THINKING|><|START_RESPONSE|>At three.<|END_RESPONSE|>",
    "<|start_header_id|>assistant<|end_header_id|>\n\nAt three.<|eot_id|>",
    "At three.<|im_end|><|im_start|>user\nThanks!<|im_end|>",
    "<start_of_turn>model\nAt three.<end_of_turn>",
    "At three.<｜end▁of▁sentence｜>",
    "<|begin_of_box|>At three.<|end_of_box|>",
    f"<think>I could write {CALL}.</think>At three.",
    f"I could write\n{CALL}\nbut I know.</think>At three.",
]
WHOLE = [
    "Use <think>x</think> tags.",
    "The tag </think> ends it, and <|im_end|> ends the turn.",
    '모델은 </think>를 쓰고, "<think>"로 시작해요~~~',
    "`</think>` ends it, ``<tool_call>{`` opens a call.",
    f"Like this:\n```xml\n<think>x</think>\n{CALL}\n<|im_end|>\n```\nSee?",
    f"~~~\n</think>\n~~~\n````\n```\n{CALL}\n```\n````",
    f"It said:\n> {CALL}",
    "<tool_call> is the tag that Qwen uses.",
    "<quiz>\n<question>Why?</question>\n<reasoning>So.</reasoning>\n<answer>4</answer>\n</quiz>",
    "<response><status>ok</status></response>",
    "<s>old</s> new, a < b, [TODO] and [x](y)",
    '{"name": "Mina", "arguments": {"age": 7}}',
    '{"name": "read"}',
    "<thi",
    "  <table>",
]
CALLS = [
    CALL,
    '<tool_call>\n{"name": "read", "arguments": "{\\"path\\": \\"a.md\\"}"}',
    f"<think>I need the file.\n{CALL}",
    "<tool_call>\n<function=read>\n<parameter=path>\na.md\n</parameter>\n</function>\n</tool_call>",
    "<function=read>\n<parameter=path>a.md</parameter>\n</function>\n</tool_call>",
    '<function=read>{"path": "a.md"}</function>',
    "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>a.md</arg_value>\n</tool_call>",
    '<minimax:tool_call><invoke name="read"><parameter name="path">a.md</parameter></invoke></minimax:tool_call>',
    '<function_calls>\n<invoke name="read">\n<parameter name="path">a.md</parameter>\n</invoke>\n</function_calls>',
    '<｜DSML｜tool_calls><｜DSML｜invoke name="read"><｜DSML｜parameter name="path" string="true">a.md'
    "</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>",
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>read\n```json\n{"path":"a.md"}\n```'
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{"path":"a.md"}'
    "<|tool_call_end|><|tool_calls_section_end|>",
    '[TOOL_CALLS]read[ARGS]{"path":"a.md"}',
    '[TOOL_CALLS][{"name":"read","arguments":{"path":"a.md"}}]',
    '<|channel|>commentary to=functions.read <|constrain|>json<|message|>{"path":"a.md"}<|call|>',
    '<|python_tag|>{"name":"read","parameters":{"path":"a.md"}}<|eom_id|>',
    '{"name": "read", "parameters": {"path": "a.md"}}',
]
UNREADABLE = [
    '<tool_call>{"name":"read","arguments":{"path":"a.',
    "<tool_call>{'name': 'read'}</tool_call>",
    "<tool_call><function=read><parameter=path>a.",
    "<tool_call><function=read><parameter=path>a.md</parameter>",
    '<|tool_call>call:read{path:<|"|>a.md<|"|>}<tool_call|>',
    '<tool_call>read(path="a.md")</tool_call>',
]


def streamed(pieces, *history, stop="end", tools=(READ,), thinks_first=False):
    """The reply, and each text that a preview showed."""
    previews = [""]

    def emit(update):
        if isinstance(update, TextDelta | Retrying):
            previews.append(previews[-1] + update.text if isinstance(update, TextDelta) else "")

    draft = Draft(ModelRequest("", history, tools), emit)
    draft.thinks_first = thinks_first
    for piece in pieces:
        draft.add("text", "text", piece)
    draft.stop = stop
    return draft.finish("fake/m"), previews


def splits(raw):
    return [list(raw), *([raw[:at], raw[at:]] for at in range(len(raw)))]


def calls_of(reply):
    return [(call.name, call.arguments) for call in reply.calls]


@pytest.mark.parametrize("raw", WRAPPED)
def test_only_the_answer_is_left_wherever_the_pieces_break(raw):
    for pieces in splits(raw):
        reply, previews = streamed(pieces)
        assert text_of(reply.content) == previews[-1] == "At three."
        assert not reply.calls
        assert not set("".join(previews)) & set("<>◁[|")


@pytest.mark.parametrize("raw", WHOLE)
def test_a_reply_about_tags_stays_whole(raw):
    for pieces in splits(raw):
        reply, previews = streamed(pieces)
        assert reply.content == (Text(raw),)
        assert previews[-1] == raw


@pytest.mark.parametrize("raw", CALLS)
def test_a_call_in_the_text_becomes_a_call(raw):
    for pieces in splits(raw):
        reply, previews = streamed(pieces)
        assert calls_of(reply) == [("read", {"path": "a.md"})]
        assert reply.stop == "tool_use"
        assert "<" not in previews[-1]
        assert "a.md" not in text_of(reply.content)


@pytest.mark.parametrize("raw", UNREADABLE)
def test_a_call_that_cannot_be_read_is_asked_for_again(raw):
    reply, previews = streamed(raw)
    assert "Call the tool again" in reply.calls[0].malformed
    assert previews == [""]


def test_text_around_calls_is_kept_and_a_call_may_hold_its_own_closing_tag():
    inner = '<tool_call>{"name":"read","arguments":{"path":"\\"</tool_call>"}}</tool_call>'
    reply, _ = streamed(f"Let me look: {inner}\n{CALL}")
    assert text_of(reply.content).strip() == "Let me look:"
    assert calls_of(reply) == [("read", {"path": '"</tool_call>'}), ("read", {"path": "a.md"})]


@pytest.mark.parametrize("repeated", [CALL, CALLS[3], CALLS[-1]])
def test_a_call_that_the_model_only_repeats_does_not_run(repeated):
    page = (Text(f"Welcome!\n{CALL}\nBye."),)
    for source in (UserMessage(page), ToolResult("1", "web_fetch", page)):
        assert streamed(repeated, source)[0].content == (Text(repeated),)


def test_the_models_own_call_runs_after_a_page_with_another_and_after_its_own_earlier_one():
    history = [UserMessage((Text("Read a.md. " + CALL.replace("a.md", "b.md")),)), AssistantMessage((Text(CALL),))]
    assert calls_of(streamed(CALL, *history)[0]) == [("read", {"path": "a.md"})]


def test_a_call_that_the_server_also_parsed_runs_once():
    draft = Draft(ModelRequest("", [], [READ]), lambda _: None)
    draft.add("text", "text", CALL)
    part = draft.part(0, "call")
    part.id = "c1"
    part.name = "read"
    draft.add(0, "call", '{"path":"a.md"}')
    assert draft.finish("fake/m").content == (ToolCall("c1", "read", {"path": "a.md"}),)


def test_a_request_without_tools_gets_no_call():
    assert streamed(f"Done.{CALL}", tools=())[0].content == (Text("Done."),)


def test_reasoning_that_the_limit_cut_off_is_no_answer():
    assert streamed("<think>So far", stop="length")[0].content == (Thinking("So far"),)


@pytest.mark.parametrize("raw", [WRAPPED[0], "At three."])
def test_a_model_known_to_begin_with_reasoning_shows_none_of_it(raw):
    _, previews = streamed(raw, thinks_first=True)
    assert previews[-1] == "At three."
    assert all("At three.".startswith(preview) for preview in previews)


def test_any_mixture_reads_the_same_in_any_pieces():
    rng = random.Random(7)
    samples = [*WRAPPED, *WHOLE, *CALLS, *UNREADABLE, "\n", " ", "`", "x" * 190]
    for _ in range(400):
        raw = "".join(rng.choice(samples)[rng.choice([0, 0, 7]) :][: rng.choice([20, 300])] for _ in range(4))
        size = rng.choice([1, 2, 5, 13])
        whole, _ = streamed([raw])
        reply, previews = streamed(raw[at : at + size] for at in range(0, len(raw), size))
        assert text_of(reply.content) == text_of(whole.content), raw
        assert calls_of(reply) == calls_of(whole), raw
        assert previews[-1].strip() == text_of(reply.content).strip(), raw


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages", "ollama"])
async def test_every_wire_passes_through_it(rig, api):
    rig.api = api
    async with (FakeOllama if api == "ollama" else FakeModelServer)() as rig.server:
        rig.configure().server.script(f"<think>Hmm.</think>Looking.{CALL}")
        reply = await rig.ask(tools=[READ])
    assert text_of(reply.content) == rig.streamed == "Looking."
    assert calls_of(reply) == [("read", {"path": "a.md"})]


@pytest.mark.parametrize(("model", "earlier"), [("fake/m", 1), ("fake/qwq-32b", 0)])
async def test_that_a_model_begins_with_reasoning_is_learned_or_known_by_its_name(rig, model, earlier):
    for _ in range(earlier + 1):
        rig.events.clear()
        pieces = [{"choices": [{"delta": {"content": piece}}]} for piece in WRAPPED[0]]
        rig.server.script(Reply(raw=[*pieces, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]))
        await rig.ask(model=model)
    assert rig.streamed == "At three."
