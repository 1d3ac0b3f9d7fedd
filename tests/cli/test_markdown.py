import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wcwidth import width

from madang.cli.chat.markdown import aside, rendered, split_finished

STYLE = re.compile(r"\x1b\[[\d;]*m")
TABLE = "| 이름 | 값 |\n|---|--:|\n| 사과 | 1,200 |\n| pear | 80 |"


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "31")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def seen(markdown):
    return STYLE.sub("", rendered(markdown)).splitlines()


@pytest.mark.parametrize(
    ("markdown", "lines"),
    [
        ("# Plan\n\none\ntwo", ["Plan".center(30).rstrip(), "", "one", "two"]),
        ("- 내일 아침에는 우산을 챙기고 일찍 나가세요", [" • 내일 아침에는 우산을 챙기고", "   일찍 나가세요"]),
        ("9. a\n   - b\n10. c", ["  9 a", "     • b", " 10 c"]),
        ("> a\n>\n> - b", ["▌ a", "▌  • b"]),
        ("```py\nif a:\n\tb  = 1\n\nc\n```", ["if a:", "    b  = 1", "", "c"]),
        ("[docs](https://a.example/x)", ["docs (https://a.example/x)"]),
        ("<https://a.example/x>", ["https://a.example/x"]),
        (TABLE, ["이름     값", "───────────", "사과  1,200", "pear     80"]),
        ("|a|\n|-|\n|b|lost|", ["|a|", "|-|", "|b|lost|"]),
        ("|a|b|\n|-|-|\n|x<br>y<BR />z|`<br>`|", ["a  b", "───────", "x  <br>", "y", "z"]),
        ("a<br>b", ["a<br>b"]),
        ("#", ["#"]),
        ("Answer:\n\n42.", ["Answer:", "", " 42"]),
        ("![a cat](https://a.example/c)", ["a cat (https://a.example/c)"]),
        ("<b>[red]x[/red]</b> :smile:", ["<b>[red]x[/red]</b> :smile:"]),
        ("a\n\n" + "> " * 12 + "deep", ["a", "", "> " * 12 + "deep"]),
        ("|id|note|\n|-|-|\n|1|" + "x" * 30, ["id  note", "─" * 30, "1   " + "x" * 26, "    xxxx"]),
    ],
)
def test_blocks_are_laid_out(markdown, lines):
    assert seen(markdown) == lines


def test_a_wide_table_wraps_its_cells_and_a_wider_one_goes_row_by_row():
    assert seen("|id|note|\n|-|-|\n|1|" + "비가 옵니다 " * 3)[2:] == ["1   비가 옵니다 비가 옵니다", "    비가 옵니다"]
    assert seen("|a|b|c|d|\n|-|-|-|-|\n" + "|long value" * 4) == [f"{name}: long value" for name in "abcd"]


def test_emphasis_closes_beside_korean_and_carries_over_a_wrap():
    assert rendered("**중요**합니다") == "\x1b[1m중요\x1b[0m합니다\n"
    assert rendered("**마감(금)**은") == "\x1b[1m마감(금)\x1b[0m은\n"
    assert all(line.startswith("\x1b[3m") for line in rendered("*" + "word " * 10 + "end*").splitlines())


def test_code_is_coloured_by_language():
    assert rendered("```python\nreturn 1\n```").startswith("\x1b[94mreturn\x1b[0m")


def test_a_dumb_terminal_gets_no_codes(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    assert rendered("**a** `b`") == "a b\n"


def test_no_color_is_obeyed(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert rendered("`a` **b**\n```python\nreturn\n```") == "\x1b[1ma\x1b[0m \x1b[1mb\x1b[0m\n\nreturn\n"


PIECES = [
    *("\x1b[2J", "\x1b[5m", "\x1b]52;c;eA==\x07", "\x9b2J", "\r", "&#13;", "&#27;", "\ud83d"),
    *("<https://a.example/%1B[2J%07>", "\n```sh\n", "\n> ", "\n- ", "\n# ", f"\n\n{TABLE}", "**", "`", "\t"),
    *("가나다라 " * 4, "x" * 40, "👩‍👩‍👧"),
]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_only_our_styles_reach_the_terminal_and_every_line_fits(text):
    for written in (rendered(text), aside(text)):
        assert "\x1b[5m" not in written
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", STYLE.sub("", written))
        assert all(width(line) <= 30 for line in written.split("\n"))


def test_a_stream_is_cut_only_between_blocks():
    assert split_finished("a\n\n```\nb\n\nc") == ("a\n", "```\nb\n\nc")
