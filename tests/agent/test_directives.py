import random

import pytest

from madang.core.directives import DirectiveFilter, read_directives

TAKEN = [
    ("Here.\nMEDIA:a.png\nBye.", "Here.\nBye.", ["a.png"]),
    ("Here.\n\nMEDIA:a.png\n\nMEDIA:b.png\n\nBye.", "Here.\n\nBye.", ["a.png", "b.png"]),
    ("Here.\r\nMEDIA: ./out/a.png\r\n", "Here.", ["./out/a.png"]),
    ('MEDIA:"my files/1월 보고서.pdf"', "", ["my files/1월 보고서.pdf"]),
    ("MEDIA: `a b.png` 'c.png'", "", ["a b.png", "c.png"]),
    ("MEDIA:~/My Pictures/a.png", "", ["~/My Pictures/a.png"]),
    ("- MEDIA:a.png\n  2. **MEDIA:** b.png", "", ["a.png", "b.png"]),
    ("MEDIA:https://x.test/a?b=1 https://x.test/c", "", ["https://x.test/a?b=1", "https://x.test/c"]),
    ("[[audio_as_voice]] MEDIA:a.ogg", "", ["a.ogg"]),
    ("[[ reply_to_current ]] Hello", "Hello", []),
    ("[[reply_to: 12]]\nHello [[reply_to_current]]", "Hello", []),
    ("```\ncode\n```\nMEDIA:a.png", "```\ncode\n```", ["a.png"]),
    ("1. One\n\n    MEDIA:a.png", "1. One", ["a.png"]),
    ("`a` [[tts:text]]b[[/tts:text]]", "`a` b", []),
]
KEPT = [
    "```\nMEDIA:a.png\n[[reply_to_current]]\n```",
    "````md\n```\nMEDIA:a.png\n```\n````",
    "- Like so:\n  ~~~\n  MEDIA:a.png\n  ~~~",
    "Like so:\n\n    MEDIA:a.png\n    [[reply_to_current]]",
    "Write `MEDIA:a.png` or ``[[reply_to_current]]``.",
    "> MEDIA:a.png",
    "MEDIA: the press was kind.",
    "Media: a.png",
    "See [[Wiki page]] and [a](b), ME, 12.\n\n\nM",
]


@pytest.mark.parametrize(("written", "left", "media"), TAKEN)
def test_directives_are_taken_out(written, left, media):
    text, found = read_directives(written)
    assert text == left
    assert found.media == media


@pytest.mark.parametrize("written", KEPT)
def test_code_and_prose_stay(written):
    assert read_directives(written)[0] == written


@pytest.mark.parametrize("written", [*(case[0] for case in TAKEN), *KEPT])
def test_a_stream_shows_the_same_however_it_is_cut(written):
    left, found = read_directives(written)
    chance = random.Random(1)
    for longest in (1, *[2, 3, 5, 9] * 10):
        reader = DirectiveFilter()
        shown = ""
        rest = written
        while rest:
            size = chance.randint(1, longest)
            shown += reader.feed(rest[:size])
            rest = rest[size:]
        assert (shown + reader.flush()).strip() == left.strip()
        assert reader.found == found


def test_ordinary_words_are_not_held_back():
    assert DirectiveFilter().feed("Many words, and [a link") == "Many words, and [a link"
