import re
from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from madang.channels.render import DISCORD, PLAIN, SLACK, TELEGRAM, Format, strip_html, utf8_bytes
from madang.channels.render.layout import lay_out
from madang.channels.render.runs import text_of

GAP = "\u200b"
FORMATS = {"slack": SLACK, "telegram": TELEGRAM, "discord": DISCORD, "plain": PLAIN}
every_format = pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("**마감(금요일)**은 내일", "<b>마감(금요일)</b>은 내일"),
        ('이것은**"중요"**합니다', '이것은<b>"중요"</b>합니다'),
        ("**重要です。**次に", "<b>重要です。</b>次に"),
        ("~~취소(안)~~은 *50%*로", "<s>취소(안)</s>은 <i>50%</i>로"),
        ("**`a.py`**를", "<b><code>a.py</code></b>를"),
        ("파일_이름_끝, 3~5일, 2 * 3 * 4", "파일_이름_끝, 3~5일, 2 * 3 * 4"),
        ("**(a)**b", "**(a)**b"),
    ],
)
def test_emphasis_closes_beside_cjk_letters_and_nowhere_new(markdown, expected):
    assert TELEGRAM.split(markdown) == [expected]


def test_slack_markers_never_touch_a_letter():
    assert SLACK.split("**마감(금요일)**은 `x`를") == [f"*마감(금요일)*{GAP}은 `x`{GAP}를"]


DOCUMENT = (
    "# Plan\n\n1. *a* & [b](https://x.test/?q=1&r=2)\n   - ~~c~~\n2. d\n\n> e\n> f\n\n```py\nif a < b:\n  go()\n```"
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "slack",
            "*Plan*\n\n1. _a_ &amp; <https://x.test/?q=1&amp;r=2|b>\n   • ~c~\n2. d\n\n> e\n> f\n\n"
            "```\nif a &lt; b:\n  go()\n```",
        ),
        (
            "telegram",
            '<b>Plan</b>\n\n1. <i>a</i> &amp; <a href="https://x.test/?q=1&amp;r=2">b</a>\n   • <s>c</s>\n2. d\n\n'
            '<blockquote>e\nf</blockquote>\n\n<pre><code class="language-py">if a &lt; b:\n  go()</code></pre>',
        ),
        (
            "discord",
            "**Plan**\n\n1. *a* & [b](https://x.test/?q=1&r=2)\n   • ~~c~~\n2. d\n\n> e\n> f\n\n"
            "```py\nif a < b:\n  go()\n```",
        ),
        ("plain", "Plan\n\n1. a & b (https://x.test/?q=1&r=2)\n   • c\n2. d\n\n> e\n> f\n\nif a < b:\n  go()"),
    ],
)
def test_a_document_is_written_in_each_services_markup(name, expected):
    assert FORMATS[name].split(DOCUMENT) == [expected]


def test_a_narrow_table_is_a_grid_aligned_for_wide_letters():
    table = "| 이름 | n |\n|---|---|\n| abc | 1 |\n| 가나다 | 22 |"
    assert DISCORD.split(table) == ["```\n이름    n\n------  --\nabc     1\n가나다  22\n```"]
    assert PLAIN.split(table) == ["이름: abc\nn: 1\n\n이름: 가나다\nn: 22"]


def test_a_wide_table_becomes_records():
    assert SLACK.split(f"| a | b |\n|-|-|\n| 1 | {'x' * 70} |") == [f"*a*: 1\n*b*: {'x' * 70}"]


@every_format
@pytest.mark.parametrize(
    ("markdown", "kept"),
    [
        ("| a |\n|-|\n| b | extra |", "extra"),
        ("see\n\n[1]: https://x.test/source", "x.test/source"),
        ("<div>tagged</div>", "div"),
        ("[](https://x.test/empty)", "x.test/empty"),
        ("![chart](https://x.test/c.png)", "x.test/c.png"),
        ("[file](/srv/report.txt)", "/srv/report.txt"),
        ("```json kept\nx\n```", "kept"),
        pytest.param("ok\n\n" + ">" * 200 + " deep", "deep", id="nested too deeply"),
        ("42.", "42."),
        ("#", "#"),
        ("half \ud83d pair", "half \ufffd pair"),
    ],
)
def test_text_that_markdown_would_hide_is_kept(form, markdown, kept):
    assert kept in "".join(form.split(markdown))


@every_format
def test_blank_text_is_no_message(form):
    assert form.split(" \n\t\n") == []


@pytest.mark.parametrize(
    "markdown",
    ["<!channel>", "&lt;!here&gt;", "[x](!everyone)", "`<!channel>`", "```\n<!here>\n```", "<@U1>", "[x](@U1)"],
)
def test_slack_text_cannot_ping(markdown):
    assert "<" not in SLACK.split(markdown)[0]


@pytest.mark.parametrize(
    "markdown", ["@everyone", "**@here**", "&#64;everyone", "\\@here", "<@&12>", "https://x.test/@here"]
)
def test_discord_text_cannot_ping_a_crowd(markdown):
    assert not re.search("@(everyone|here|&)", DISCORD.split(markdown)[0])


def test_a_telegram_link_cannot_be_a_mention():
    assert "<a" not in TELEGRAM.split("[you](tg://user?id=1)")[0]


def test_discord_escapes_literal_markers_but_not_addresses():
    assert DISCORD.split(r"a_b \*c\* https://x.test/a_b") == [r"a\_b \*c\* https://x.test/a_b"]


def test_five_thousand_emoji_fit_telegram():
    parts = TELEGRAM.split("😀" * 5000)
    assert [len(part) for part in parts] == [2048, 2048, 904]


def test_hangul_is_measured_in_bytes_for_slack():
    assert [len(part) for part in SLACK.split("가" * 1400)] == [1300, 100]


def test_size_is_measured_after_rendering():
    assert len(SLACK.split("&" * 1000)) == 2
    assert len(TELEGRAM.split("&" * 4096)) == 1


def test_telegram_gets_at_most_a_hundred_entities_a_message():
    assert [part.count("<b>") for part in TELEGRAM.split("**a** b " * 250)] == [100, 100, 50]


@every_format
@pytest.mark.parametrize("grapheme", ["👨‍👩‍👧‍👦", "🇰🇷", "\u1112\u1161\u11ab", "e\u0301\u0323", "👍🏽", "1️⃣"])
def test_a_cut_never_falls_inside_a_grapheme(form, grapheme):
    parts = form.within(101).split(grapheme * 150)
    assert len(parts) > 1
    assert "".join(parts) == grapheme * 150
    assert {part.replace(grapheme, "") for part in parts} == {""}


@every_format
def test_a_grapheme_or_address_larger_than_a_message_still_arrives(form):
    small, pile, address = form.within(100), "e" + "\u0301" * 300, "https://x.test/" + "a" * 300
    assert "".join(small.split(pile)) == pile
    assert address in "".join(small.split(f"[label]({address})"))


def test_a_code_block_is_reopened_with_its_language_and_indentation():
    lines = [f"    step({number})" for number in range(400)]
    parts = DISCORD.split("```python\n" + "\n".join(lines) + "\n```")
    assert len(parts) > 2
    assert all(part.startswith("```python\n") and part.endswith("\n```") for part in parts)
    assert [line for part in parts for line in part.split("\n")[1:-1]] == lines


@pytest.mark.parametrize("form", [SLACK, DISCORD])
def test_a_fence_inside_code_does_not_end_it(form):
    assert form.split("``````\n```\n`````\n``````")[0].count("```") == 2


def test_cuts_prefer_paragraphs_then_sentences():
    first, second = "One two. " * 7 + "End.", "Three four five. " * 9
    parts = PLAIN.within(100).split(f"{first}\n\n{second}")
    assert parts[0] == first
    assert all(part.endswith("five.") for part in parts[1:])


def test_another_service_needs_only_a_format():
    shouting = Format(lambda runs: "".join(r.text.upper() if r.style.bold else r.text for r in runs), 64, utf8_bytes)
    assert shouting.split("**a** " + "가" * 30) == ["A " + "가" * 20, "가" * 10]


WORDS = ["가나다", "漢字", "ξψ", "😀", "한" * 40]
SYNTAX = [*"*_`~|<>&[]()\\# ", "**", "~~", "\n", "\n\n", "\n- ", "\n> ", "\n```\n", "\n|-|-|\n", "](https://x.test/)"]
documents = st.lists(st.sampled_from(WORDS * 3 + SYNTAX), max_size=120).map("".join)


def letters(text):
    return re.sub("[^가나다漢字ξψ한]", "", text)


@every_format
@quick
@given(markdown=documents, limit=st.integers(64, 300))
@example(markdown="가나다|ξψ\n|-|-|\n漢字|한", limit=64)
def test_every_part_fits_and_no_word_is_lost(form, markdown, limit):
    parts = form.within(limit).split(markdown)
    assert all(part.strip() and form.measure(part) <= limit for part in parts)
    assert Counter(letters(markdown)) <= Counter(letters("".join(parts)))
    # A table that becomes records repeats its headings, each before its cell. All else keeps its order.
    shown = iter(letters("".join(parts)))
    assert all(letter in shown for letter in letters(re.sub(r".*\n\|-\|-\|", "", markdown)))
    assert "|-|-|" in markdown or letters("".join(parts)) == letters(markdown)


@quick
@given(markdown=documents | st.text(st.characters(exclude_categories=["Cc", "Cn", "Cs"])), limit=st.integers(64, 300))
def test_every_telegram_part_is_well_formed(markdown, limit):
    for part in TELEGRAM.within(limit).split(markdown):
        assert "".join(ElementTree.fromstring(f"<m>{part}</m>").itertext()) == strip_html(part)


@pytest.mark.parametrize("monospace", [True, False])
def test_br_in_a_table_cell_breaks_the_line(monospace):
    assert text_of(lay_out("|a|b|\n|-|-|\n|x<br>y|z|", monospace=monospace)) == "a: x\ny\nb: z"
