"""Standard output and error, on which no text can steer the terminal, whichever command prints it."""

import io
import os
import re
import sys
from typing import Any

import click

from madang.core.printable import printable

# Stands for ESC in our own colours. Text from elsewhere cannot guess it.
_OUR_ESCAPE = os.urandom(16).hex()
_OUR_STYLE = re.compile(rf"{_OUR_ESCAPE}(\[[\d;]*m)")


class PrintableStream(io.TextIOWrapper):
    """Spells out control characters, in a pipe too, as that often ends in a terminal."""

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # click tells text streams from binary ones by this error
            raise TypeError("write() argument must be str")
        shown = printable(text)
        if _OUR_ESCAPE in shown:
            shown = _OUR_STYLE.sub("\x1b\\1" if self.isatty() else "", shown)
        super().write(shown)
        return len(text)


def guard_output() -> None:
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="replace")
            guarded = PrintableStream(
                stream.buffer,
                encoding=stream.encoding,
                errors="replace",
                line_buffering=stream.line_buffering,
                write_through=stream.write_through,
            )
            setattr(sys, name, guarded)


def coloured(text: str, **style: Any) -> str:
    """In place of `click.style`, whose codes would be spelled out like anyone else's."""
    styled = click.style(printable(text), **style)
    return styled.replace("\x1b", _OUR_ESCAPE) if isinstance(sys.stdout, PrintableStream) else styled
