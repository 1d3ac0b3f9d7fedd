"""Each parser that we wrote gives a result or its own error, soon. MADANG_TEST_EXAMPLES=20000 looks harder."""

import json
import os
import shlex
import signal
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from madang.backends.claude_stream import ClaudeStream
from madang.backends.exchange import Exchange
from madang.backends.process import json_object
from madang.channels import render
from madang.channels.adapters.email.quoting import own_words
from madang.channels.adapters.irc import wire
from madang.channels.render.html import html_parts
from madang.cli.chat.markdown import rendered
from madang.config.editing.spans import with_value, without_value
from madang.config.json5 import read_json5, read_spans
from madang.config.keys import parse_key, show_key
from madang.core.durations import seconds_in, spelled
from madang.core.errors import MadangError
from madang.core.masking import Mask
from madang.core.models import ModelError, ModelRequest
from madang.core.tools import ToolError
from madang.flows.conditions import holds, paths_in
from madang.flows.files import read_plan
from madang.formats import templates
from madang.formats.front_matter import parse_document
from madang.mail.parsing import parse_mail
from madang.mail.senders import is_authentic
from madang.memory.dates import periods_in
from madang.memory.units import MAX_UNIT_CHARS, units_of
from madang.models.draft import Draft
from madang.models.transport import _Parser
from madang.permissions.shell import parsing as shell
from madang.personas.documents import parse_definition, parse_harness
from madang.skills.skill import skill_of
from madang.system.charsets import decode_declared
from madang.system.files import UnreadableError, decode_text
from madang.system.html import convert_html
from madang.tools import patch_format
from madang.triggers.cron.heartbeat import is_empty
from madang.triggers.cron.schedule import At, Expression, iso, read_schedule, read_time

EXAMPLES = int(os.environ.get("MADANG_TEST_EXAMPLES", "60"))
SEEDED = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # shrinking a hang would take hours, and the texts are short
)
HANG_CPU_SECONDS = 5
NOW, SEOUL = 1_800_000_000, ZoneInfo("Asia/Seoul")
ODD = [*" \n\t\r\0\\\"'\ufeff\u00a0\u2028가😀İ²٣\u0301", "\r\n", "9" * 30]
DATA = {"a": {"b": [1, "x", None], "n": 3, "s": "text"}}

CLAUDE_SAYS = [
    {"type": "system", "subtype": "init", "mcp_servers": [{"status": "connected"}]},
    {"type": "stream_event", "event": {"type": "message_start", "message": {"usage": {"input_tokens": 3}}}},
    {"type": "stream_event", "event": {"type": "message_delta", "usage": {}, "delta": {"stop_reason": "end_turn"}}},
    {"type": "assistant", "message": {"content": [{"type": "text", "text": "Hi"}]}},
    {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "a", "content": "Done"}]}},
    {"type": "rate_limit_event", "rate_limit_info": {"resetsAt": NOW}},
    {"type": "result", "api_error": "usage_limit_reached", "total_cost_usd": 1, "usage": {"output_tokens": 2}},
]


@contextmanager
def no_hang():
    """Counts this process's CPU time, so a busy machine cannot trip it."""

    def stop(*_):
        pytest.fail(f"The parser was still at work after {HANG_CPU_SECONDS} s of CPU.")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def config(text):
    with suppress(MadangError):
        value = read_json5(text, "madang.json")
        assert read_spans(text).end <= len(text)
        if isinstance(value, dict):
            assert read_json5(with_value(text, ("new",), 1), "edited").keys() == value.keys() | {"new"}
            read_json5(without_value(text, ("a",)), "edited")


def front_matter(text):
    assert isinstance(parse_document(text.replace("\r", "\n")).fields, dict)


def shell_line(text):
    with suppress(shell.NotPlainError):
        assert all(command.words for command in shell.parse(text))


def apply_patch(text):
    with suppress(ToolError):
        for change in patch_format.parse_patch(f"{text}\n*** End Patch"):
            assert (change.kind, change.path) in patch_format.patched_paths(text)  # what the gates are shown
            patch_format.updated_text("one\ntwo\n\n가\none", change)


def events_in(chunks):
    parser, events = _Parser(ndjson=False), []
    with suppress(ValueError, RecursionError):  # both become "the reply could not be understood"
        for chunk in chunks:
            events += parser.feed(chunk)
        return repr([*events, *parser.close()])
    return None


def server_sent(text):
    raw = text.encode()
    assert events_in([raw]) == events_in([raw[at : at + 7] for at in range(0, len(raw), 7)])


def stream_json(text):
    exchange = Exchange(
        Mock(tools=Mock(specs=())),
        "model",
        None,
        None,
        {},
        None,
        None,
        last_resort=True,
        thinks_first=False,
        models=None,
    )
    stream = ClaudeStream(exchange)
    for message in filter(None, map(json_object, text.split("\n"))):
        with suppress(ModelError, StopIteration):
            stream.read(message).send(None)  # with no tool of its own at work, it never has to wait


def irc(text):
    for raw in (text.encode(), text.encode("cp949", "replace"), text.encode()[:-1]):
        assert " " not in wire.parse(raw[:8703]).command
    assert all(len(line.encode()) <= 400 and not {*line} & {*"\r\n\0"} for line in wire.lines_of(text, 400))


def condition(text):
    with suppress(MadangError):
        paths_in(text)
        assert holds(text, lambda path: templates.value_at(DATA, path)) in (True, False)


def template(text):
    assert templates.render(text, lambda path: templates.value_at(DATA, path)) == text or "{{" in text


def duration(text):
    try:
        seconds = seconds_in(text, "m")
    except ValueError as error:
        assert "not a length of time" in str(error)
    else:
        assert seconds >= 0
        assert spelled(seconds)


def date(text):
    with suppress(MadangError):
        assert iso(read_time(text, SEOUL, NOW), SEOUL)
        At(at=text).fixed(NOW, UTC)


def cron(text):
    assert len(read_schedule(text)) == 1
    with suppress(MadangError):
        times = list(islice(Expression(expr=text[:500]).fixed(NOW, SEOUL).times(NOW), 3))
        assert times == sorted(set(times))
        assert times[0] > NOW


def markdown(text):
    for form in (render.SLACK, render.TELEGRAM, render.DISCORD, render.WHATSAPP, render.PLAIN):
        assert all(form.measure(part) <= form.limit for part in form.split(text))
    html_parts(text, characters=4000, json_bytes=16000)


def quoting(text):
    assert own_words(text) in text


def mail(text):
    try:
        parse_mail(text.encode())
    except ValueError as error:
        assert "nested too deeply" in str(error)


def persona_and_skill(text):
    text = text.replace("\r", "\n")
    assert isinstance(parse_harness(text).text, str)
    assert isinstance(parse_definition(text).name, str)
    with suppress(MadangError):
        assert skill_of(parse_document(text), Path("notes/SKILL.md")).name


def flow(text):
    with NamedTemporaryFile(suffix=".yaml") as file, suppress(MadangError):
        Path(file.name).write_bytes(text.encode())
        assert read_plan(Path(file.name)).steps


def config_key(text):
    with suppress(MadangError):
        assert show_key(parse_key(text))


def encodings(text):
    for raw in (text.encode(), text.encode("utf-16")[:-1], text.encode("utf-16-be"), text.encode("cp949", "replace")):
        with suppress(UnreadableError):
            assert not {*decode_text(raw, "file")} & {*"\r\0"}


def web_page(text):
    for as_markdown in (True, False):
        page = convert_html(decode_declared(text.encode(), ""), markdown=as_markdown, url="https://x.test/")
        assert "\n" not in page.title


def terminal(text):
    assert "\0" not in rendered(text)


def note(text):
    assert all(len(unit.text) <= MAX_UNIT_CHARS for unit in units_of("memory/2027-01-04.md", text))
    today = datetime.fromtimestamp(NOW, UTC).date()
    assert all(0 <= period.nearness(today) <= 1 for period in periods_in(text, today))
    assert is_empty(text) in (True, False)


def in_pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def think_tags(text):
    def answer(pieces):
        draft = Draft(ModelRequest("", [], max_tokens=10**6), lambda _: None)
        for piece in pieces:
            draft.add("text", "text", piece)
        return draft.finish("fake/m").content

    assert answer([text]) == answer(in_pieces(text, 3))


def secrets(text):
    (mask := Mask()).learn(["secret-secret-1", "비밀번호-0123456789"])
    stream = mask.stream()
    assert "".join([*map(stream.feed, in_pieces(text, 5)), stream.flush()]) == mask.text(text)


def mail_verdict(text):
    vouched = is_authentic(Mock(authentication=[text], sender="kim@x.test"), ["mx.test"])
    assert not vouched or "pass" in text.lower()


def words(text):
    return [word.replace("␣", " ").replace("↵", "\n") for word in text.split()]


# For each parser: valid texts to damage, and the pieces of its syntax.
GRAMMARS = {
    config: (
        ["{a: 1, \"b\": [true, {c: 'x'},], // note\n /* more */ d: -.5e3}", '{"a": "\\u00e9"}'],
        words(r"{ } [ ] : , // /* */ a: \u \ud800 \u0061 0x 1e999 NaN null + - ."),
    ),
    front_matter: (
        ["---\nname: a\ndescription: >\n  b: c\nmetadata: {x: [1]}\ntools:\n  - read\n---\nBody"],
        words("---↵ ↵k:␣ :␣ -␣ { } [ ] &a␣ *a ? | > # !!int␣ !!timestamp␣ !!binary␣ <<:␣ 2027-13-45 0x 1:2 %"),
    ),
    shell_line: (["A=1 ls -l 'a b' \"c\" | wc -l && echo ok 2>&1; true"], words("| & ; < > ( ) $ ` * ~ = { } # 2> a")),
    apply_patch: (
        ["*** Begin Patch\n*** Update File: a\n@@ one\n two\n-\n+new\n*** End of File\n*** Add File: b\n+x"],
        words("↵@@ ↵@@␣one ↵-one ↵+ ↵- ↵␣two ↵***␣Move␣to:␣c ↵***␣Delete␣File:␣a ↵***␣End␣of␣File ***␣Begin␣Patch"),
    ),
    server_sent: (
        ['event: a\ndata: {"a": "가"}\n\n: ping\ndata: {"b":\ndata: 1}\n\ndata: [DONE]\n\n', '{"a": 1}'],
        words("data: event: id: ↵↵ { } [ ] : [DONE] 1"),
    ),
    stream_json: (["\n".join(map(json.dumps, CLAUDE_SAYS))], words('{ } [ ] : , {"a": 1e999 NaN')),
    irc: (["@a=b\\s;c :ann!a@h PRIVMSG #방 :\x0304,05안녕 \x01x\r\n"], words("@ : ; = ! ␣: \x03 \x04 a")),
    condition: (
        ['a.n > -2 and not (a.b[0] in [1, "x"] or a["s"] != null)', "a.n == 1.5"],
        words("( ) [ ] . == < ␣in␣ not␣ - a 1 1j b'x' ... 1e999 0x f'{a}' [True] ␣or␣"),
    ),
    template: (["{{ a.b[1] }} and {{a}}"], words("{{ }} { } [ ] . a 0")),
    duration: (["1h30m", "2 days", "1.5시간"], words("1 0 . - h m 분 e inf")),
    date: (["2027-03-01T09:00:00+09:00", "in 20m", "0001-01-01", "9999-12-31T23:59"], words("- : T Z + W 0 9 . w")),
    cron: (["30 8 * * 1-5", "0 */5 1,2 L * +FRI#2", "@daily"], words("* / - , ? # L W + 0 7 31 60 SUN FEB ␣*")),
    markdown: (
        ["# a\n**b** _c_ [d](https://x.test)\n> - e\n\n```py\nf\n```\n|g|h|\n|-|-|\n|i|j|\n1. ![k](l) <b>&amp;"],
        words("* ** _ ` ``` ~~ [ ] ( ) ]( ![ < > &# ; | ↵|-|↵ ↵-␣ ↵>␣ >␣ -␣ 1.␣ # a"),
    ),
    quoting: (
        ["Yes.\n\nOn 1 May 2027, Kim <k@x.test> wrote:\n> Well?\nNo.\n-- \nLee"],
        words("↵> ↵--␣↵ wrote:↵ schrieb␣ 2027 @ ↵From: ↵Date: - _ 2027␣wrote:↵>↵"),
    ),
    mail: (
        [
            "From: =?utf-8?b?6rCA?= <a@x.test>\nDate: Mon, 1 Mar 2027 09:00 +0900\nSubject: =?euc-kr?q?a?=\n"
            'Content-Type: multipart/mixed; boundary="b"\n\n--b\nContent-Type: text/html; charset=utf-8\n\n<p>Hi</p>\n'
            "--b\nContent-Disposition: attachment; filename*=utf-8''a\nContent-Transfer-Encoding: base64\n\nYQ==\n--b--"
        ],
        words("=? ?= < > ( ) ; = , @ * *0*= ↵--b↵ ↵To:␣ <![ <!-- &# charset= idna"),
    ),
    persona_and_skill: (
        [
            "---\nname: a\ndescription: b\ntools: [Read, Bash(ls)]\nmetadata: {openclaw: {requires: {bins: [c]}}}\n"
            "boundaries:\n  - doesNot: [d]\n    handoff: e\nschedules:\n  - {name: f, every: 1h, message: g}\n---\nBody"
        ],
        words("↵-␣ ↵␣␣-␣ :␣ , { } [ ] [[1]] {a:␣1} null 1 true ↵install:␣ ↵os:␣ ↵owns:␣ mcp__"),
    ),
    flow: (
        [
            "inputs: {a: b}\nsteps:\n  - id: c\n    agent: '{{ inputs.a }}'\n  - parallel:\n"
            "      - {id: d, run: e, if: steps.c.output == 'x'}\noutput: '{{ steps.c.output }}'"
        ],
        words("↵␣␣-␣ :␣ , { } [ ] {{ }} &a␣ *a ? | !!int␣ <<:␣ null steps. ↵␣␣␣␣timeout:␣ ↵---↵"),
    ),
    config_key: (['models["a/b.c"].list[0]', "gateway.port"], words(". [ ] [0] [a] a")),
    encodings: (["안녕하세요, 마당\r\nCafé\n"], words("가 é ÇÃ a ↵")),
    web_page: (
        [
            '<meta charset="utf-8"><title>a</title><main><h1>b</h1><ol start="2"><li><a href="/c">d</a></ol>'
            '<table><tr><td colspan="2">e</table><pre>f</pre><img src="g" alt="h"></main>'
        ],
        words("< > </ <div> <ul><li> <table><td> <blockquote> <b> <![ <!-- &# <a␣href=//[ <base␣href= utf-7 hex"),
    ),
    terminal: (
        ["# a\n**b** [d](https://x.test)\n> - e\n\n```py\nf\n```\n|g|h|\n|-|:-:|\n|가|j|\n\n9. ![k](l)"],
        words("* ` ``` [ ]( < | ↵|-|↵ ↵-␣ >␣ -␣ 1.␣ # a"),
    ),
    note: (
        ["---\na: b\n---\n# 2027-01-04\n- [ ] Mina: 3월 5일, 14th of March 2027 <!-- c -->\n"],
        words("# -␣ 1. : <!-- --> ↵␣ 2027 - 0 39 월 sept␣ day a"),
    ),
    think_tags: (["<think>a</think>\nb", "a\n</think>\nb"], words("< </ <think> </think> <thought> > ``` a")),
    secrets: (["a secret-secret-1 b 비밀번호-0123456789"], words("secret- secret-secret-1 s 1 비밀")),
    mail_verdict: (
        ['mx.test; dkim=fail (a "b") header.d=x.test; dmarc=none header.from="x.test"'],
        words("; ( ) = dkim= header.i=@ ."),
    ),
}
every_parser = pytest.mark.parametrize("check", GRAMMARS, ids=lambda check: check.__name__)


@st.composite
def damaged(draw, check):
    samples, pieces = GRAMMARS[check]
    text = draw(st.sampled_from([*samples, *samples, ""]))
    piece = st.sampled_from(pieces) | st.sampled_from(ODD) | st.characters(exclude_categories=["Cs"])
    for _ in range(draw(st.integers(0, 6))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + "".join(draw(st.lists(piece, max_size=4))) + text[at + draw(st.integers(0, 4)) :]
    return text


@every_parser
@SEEDED
@given(data=st.data())
def test_damaged_text_gives_a_result_or_the_parsers_own_error(check, data):
    text = data.draw(damaged(check))
    with no_hang():
        check(text)


@every_parser
@settings(SEEDED, max_examples=max(EXAMPLES // 15, 1))
@given(data=st.data())
def test_a_long_run_of_one_piece_neither_hangs_nor_overflows_the_stack(check, data):
    samples, pieces = GRAMMARS[check]
    text, piece = data.draw(st.sampled_from(samples)), data.draw(st.sampled_from([*pieces, *ODD]))
    at = data.draw(st.integers(0, len(text)))
    with no_hang():
        check(text[:at] + piece * data.draw(st.sampled_from([5000, 200])) + text[at:])


@pytest.mark.parametrize("other", [None, "x", 1e30, [1], {}])
def test_stream_json_of_the_wrong_shape_is_a_model_error(misshapen, other):
    for messages in misshapen(CLAUDE_SAYS, other):
        stream_json("\n".join(map(json.dumps, messages)))


@pytest.mark.parametrize(
    ("check", "start", "piece", "end"),
    [
        (stream_json, '{"a":', "[", ""),
        (quoting, "", "2027 wrote:\n>\n", "No."),
        (template, "{{a", " ", "b"),
        (apply_patch, "*** Begin Patch\n*** Add File: a", " ", "b"),
    ],
)
def test_texts_that_once_broke_a_parser(check, start, piece, end):
    with no_hang():
        check(start + piece * 100_000 + end)


@SEEDED
@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=6), max_size=4))
def test_the_shell_parser_reads_back_what_was_quoted(arguments):
    (command,) = shell.parse(shlex.join(["echo", *arguments]))
    assert command.words == ["echo", *arguments]
