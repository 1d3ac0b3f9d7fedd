"""What a reply says to the gateway and not to its reader: `MEDIA:` lines and `[[...]]` tags. In code they are text."""

import re
from dataclasses import dataclass, field

CURRENT = "current"
_LONGEST_LINE = 4096
_VALUE = r"[^\]\n]{0,200}"
_TAG = rf"\[\[ ?(?:(?P<voice>audio_as_voice|/?tts(?::{_VALUE})?)|reply_to(?:_current| ?:(?P<id>{_VALUE}))) ?\]\]"
_TAG_OR_TICKS = re.compile(rf"`+|{_TAG}", re.IGNORECASE)
_TAG_BEGUN = re.compile(rf"\[(?:\[ ?(?:/?[a-z_]{{0,16}} ?|(?:reply_to|/?tts) ?:{_VALUE})\]?)?\Z", re.IGNORECASE)
_LEAD = r"[ \t]*(?:(?:[-*+]|\d{1,3}[.)])[ \t]+)?"
_MEDIA = re.compile(rf"{_LEAD}(\*\*|)MEDIA:(.*)")
_MEDIA_BEGUN = re.compile(rf"{_LEAD}\*{{0,2}}(?:|M|ME|MED|MEDI|MEDIA|MEDIA:.*)|[ \t]*(?:[-+]|\d{{1,3}}[.)]?)")
_QUOTED = re.compile(r"\"([^\"]+)\"|'([^']+)'|`([^`]+)`|<([^>]+)>|“([^”]+)”")
_PATH = re.compile(r"(?:https?://|file://|~/|\.{0,2}/).*|\S*/\S*|.*\.[A-Za-z]\w{0,7}|.*\.(?:7z|3gp)")
_FENCE = re.compile(rf"[ \t>]*{_LEAD}(`{{3,}}(?!.*`)|~{{3,}})(.*)")
_ITEM = re.compile(r" {0,3}(?:[-*+]|\d+[.)])\s")


@dataclass(slots=True)
class Directives:
    """What a text asked for."""

    media: list[str] = field(default_factory=list)  # paths and URLs, as written
    reply_to: str = ""  # a message's id, or CURRENT
    voice: bool = False


class DirectiveFilter:
    """Takes the directives out of text that arrives in pieces, holding back only what may still become one."""

    def __init__(self) -> None:
        self.found = Directives()
        self._held = ""
        self._line = ""  # the start of what this line has shown
        self._span = ""  # the backticks of an open code span
        self._fence = ""
        self._in_list = False
        self._in_paragraph = False
        self._dropped = False  # the line before was a directive

    def feed(self, text: str) -> str:
        *lines, rest = (self._held + text).split("\n")
        self._held = ""
        return "".join(self._end_line(line, "\n") for line in lines) + self._begin_line(rest)

    def flush(self) -> str:
        """The text has ended. The next piece begins another."""
        text = self._end_line(self._held, "")
        self._held = ""
        self._fence = ""
        self._in_list = False
        self._in_paragraph = False
        return text

    def _begin_line(self, text: str) -> str:
        end = len(text.rstrip("`"))
        if begun := _TAG_BEGUN.search(text, max(0, len(text) - 250)):
            end = begun.start()
        bare = re.sub(_TAG, "", text[:end], flags=re.IGNORECASE)
        if len(text) > _LONGEST_LINE:
            end = end or len(text)
        elif not self._line and not self._fence and _MEDIA_BEGUN.fullmatch(bare):
            end = 0
        self._held = text[end:]
        return self._shown(text[:end])

    def _end_line(self, rest: str, ending: str) -> str:
        whole = not self._line
        text = self._shown(rest)
        line = self._line.rstrip("\r")
        self._line = ""
        self._span = ""
        if whole and not self._is_code(rest):
            sources = _sources(text)
            self.found.media += sources
            second_gap = self._dropped and not self._in_paragraph
            if sources or (not text.strip() and (text != rest or second_gap)):
                self._dropped = True
                return ""
        self._dropped = False
        self._follow_blocks(line)
        return text + ending

    def _shown(self, text: str) -> str:
        if not self._is_code(self._line or text):
            opens_with_tag = not self._line and text.startswith("[[")
            text = _TAG_OR_TICKS.sub(self._take, text)
            text = text.lstrip(" ") if opens_with_tag else text
        self._line += text[: _LONGEST_LINE - len(self._line)]
        return text

    def _take(self, found: re.Match[str]) -> str:
        if found[0].startswith("`"):
            self._span = "" if self._span == found[0] else self._span or found[0]
            return found[0]
        if self._span:
            return found[0]
        if found["voice"]:
            self.found.voice = True
        else:
            self.found.reply_to = (found["id"] or CURRENT).strip()
        return ""

    def _is_code(self, line: str) -> bool:
        return bool(self._fence) or (line.startswith(("    ", "\t")) and not (self._in_list or self._in_paragraph))

    def _follow_blocks(self, line: str) -> None:
        fence = _FENCE.match(line.strip())
        if self._fence:
            if fence and fence[1].startswith(self._fence) and not fence[2]:
                self._fence = ""
        elif not self._is_code(line):
            self._fence = fence[1] if fence else ""
            self._in_paragraph = bool(line.strip()) and not fence
            if line[:1].strip():
                self._in_list = bool(_ITEM.match(line))


def _sources(line: str) -> list[str]:
    """Empty for prose that only starts with the word."""
    if not (found := _MEDIA.fullmatch(line.rstrip())):
        return []
    value = (found[2].strip("*") if found[1] else found[2]).strip()
    quoted = ["".join(groups) for groups in _QUOTED.findall(value)]
    if quoted and not _QUOTED.sub("", value).strip(" ,."):
        return quoted
    if all(word.startswith(("http://", "https://")) for word in value.split()):
        return value.split()
    return [value] if _PATH.fullmatch(value) else []


def read_directives(text: str) -> tuple[str, Directives]:
    """The text that is left, and what was taken out."""
    reader = DirectiveFilter()
    if "MEDIA:" not in text and "[[" not in text:
        return text, reader.found
    left = reader.feed(text) + reader.flush()
    return text if left == text else left.lstrip("\n").rstrip(), reader.found
