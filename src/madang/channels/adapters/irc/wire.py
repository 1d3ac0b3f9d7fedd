"""IRC's lines: reading one, and cutting text so that the line which others receive fits."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, takewhile

from wcwidth import iter_graphemes

from madang.channels.render import utf8_bytes
from madang.system.charsets import decode_declared

LINE_BYTES = 512
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_COLOURS = re.compile(r"\x03(?:\d\d?(?:,\d\d?)?)?|\x04(?:[0-9a-fA-F]{6}(?:,[0-9a-fA-F]{6})?)?")
_TAG_ESCAPES = {":": ";", "s": " ", "r": "\r", "n": "\n"}


@dataclass(frozen=True, slots=True)
class IrcLine:
    """One parsed line of the IRC protocol."""

    tags: Mapping[str, str]
    source: str
    command: str
    params: tuple[str, ...]

    @property
    def nick(self) -> str:
        return self.source.partition("!")[0]

    def param(self, index: int) -> str:
        return self.params[index] if -len(self.params) <= index < len(self.params) else ""


def parse(raw: bytes) -> IrcLine:
    try:
        rest = raw.decode()
    except UnicodeDecodeError as error:
        # The server cuts a long line at a byte. Any other fault means that the sender does not use UTF-8.
        cut_short = len(raw) >= LINE_BYTES - 2 and not raw[error.end :].strip()
        rest = decode_declared(raw, "utf-8" if cut_short else "")
    rest = rest.rstrip("\r\n")
    tags = {}
    source = ""
    if rest.startswith("@"):
        written, _, rest = rest[1:].partition(" ")
        for name, _, value in (tag.partition("=") for tag in written.split(";")):
            tags[name] = re.sub(r"\\(.?)", lambda found: _TAG_ESCAPES.get(found[1], found[1]), value)
    if (rest := rest.lstrip(" ")).startswith(":"):
        source, _, rest = rest[1:].partition(" ")
    middle, colon, trailing = rest.partition(" :")
    command, *params = [word for word in middle.split(" ") if word] or [""]
    return IrcLine(tags, source, command.upper(), (*params, trailing) if colon else tuple(params))


def plain(text: str) -> str:
    """Without colours, and without the characters that would end a line or start a client-to-client request."""
    return _CONTROLS.sub("", _COLOURS.sub("", text))


def room_for_text(own_mask: str, target: str) -> int:
    """The server puts the sender's mask before the line, and drops whatever then exceeds the limit."""
    return LINE_BYTES - utf8_bytes(f":{own_mask} PRIVMSG {target} :\r\n")


def lines_of(text: str, limit: int) -> Iterator[str]:
    """Lines of at most `limit` bytes, cut at a space if one is near, and otherwise between graphemes."""
    for line in plain(text).expandtabs(4).split("\n"):
        while line := line.rstrip():
            size = len(line) if utf8_bytes(line) <= limit else _cut(line, limit)
            if head := line[:size].rstrip():
                yield head
            line = line[size:].removeprefix(" ")


def _cut(line: str, limit: int) -> int:
    most = len(line.encode()[:limit].decode(errors="ignore"))
    if (space := line.rfind(" ", 0, most + 1)) > most // 2:
        return space
    return max(takewhile(lambda edge: edge <= most, accumulate(map(len, iter_graphemes(line)))), default=most or 1)
