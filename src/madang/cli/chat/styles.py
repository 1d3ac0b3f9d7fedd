"""Styled lines for a terminal. All text passes through here, so the only escape sequences shown are our own."""

import os
import re
from collections.abc import Iterable
from itertools import groupby

from wcwidth import wrap

from madang.channels.render.runs import Run, spell_out_links, text_of
from madang.core.printable import CONTROLS

# A model's text must not move the cursor or talk to the terminal. Markdown can spell these too, as `%1B` or `&#13;`.
_CONTROL = re.compile(rf"{CONTROLS.pattern}|[\ud800-\udfff]")
_EFFECTS = {"bold": "1", "dim": "2", "italic": "3", "underline": "4", "strike": "9"}
_COLOURS = {"red": "31", "yellow": "33", "blue": "94", "magenta": "35", "cyan": "36"}
_LONGEST_COLOURED = 20_000  # characters; a block is coloured again each time it grows


def styled(text: str, style: str = "") -> str:
    """`style` is words such as "bold cyan". It is closed at the end of each line."""
    known = _known_styles()
    codes = ";".join(known[word] for word in style.split() if word in known)
    lines = _harmless(text).split("\n")
    return "\n".join(f"\x1b[{codes}m{line}\x1b[0m" if codes and line else line for line in lines)


def styled_runs(runs: Iterable[Run], base: str = "") -> str:
    """Addresses are spelled out, so that a label cannot hide where a link leads."""
    written = ""
    for link, group in groupby(runs, lambda run: run.style.link):
        label = list(group)
        for run in label:
            style = run.style
            words = {"bold": style.bold, "italic": style.italic, "strike": style.strike, "cyan": style.code}
            wanted = [word for word, on in words.items() if on]
            written += styled(run.text, " ".join([base, *wanted, "underline blue" if link else ""]))
        written += styled(text_of(spell_out_links(label)).removeprefix(text_of(label)), "dim")
    return written


def styled_code(code: str, language: str) -> str:
    """In its language's colours if Pygments, the `highlight` extra, is installed."""
    if language and len(code) <= _LONGEST_COLOURED and "cyan" in _known_styles():
        try:
            from pygments import highlight
            from pygments.formatters.terminal import TerminalFormatter
            from pygments.lexers import get_lexer_by_name

            lexer = get_lexer_by_name(language, ensurenl=True)
            return str(highlight(_harmless(code), lexer, TerminalFormatter(bg="dark"))).removesuffix("\n")
        except (ImportError, ValueError):  # the second is an unknown language
            pass
    return styled(code, "cyan")


def wrapped(text: str, columns: int, *, keep_spaces: bool = False) -> list[str]:
    """Styled text as lines of at most that width. It breaks at spaces, which keeps a Korean word whole."""
    return [
        piece
        for line in text.split("\n")
        for piece in wrap(
            line, max(columns, 2), line_break="ascii", break_on_hyphens=False, drop_whitespace=not keep_spaces
        )
        or [""]
    ]


def _harmless(text: str) -> str:
    return _CONTROL.sub("", text).expandtabs(4)


def _known_styles() -> dict[str, str]:
    if os.environ.get("TERM") == "dumb":
        return {}
    return _EFFECTS if os.environ.get("NO_COLOR") else _EFFECTS | _COLOURS
