"""Separates a reply's answer from the reasoning, tool calls and template tokens that some servers leave in its text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

_LOOKAHEAD = 200
_TOKEN = re.compile(r"`{1,80}|~{1,80}|\n|\{|<[^\s<>`][^<>\n`]{0,120}>|\[/?[A-Z_]{4,12}\]|◁/?think▷")
_UNFINISHED = re.compile(r"(?:`{1,80}|~{1,80}|<(?:[^\s<>`][^<>\n`]{0,120})?|\[/?[A-Z_]{0,12}|◁/?[a-z]{0,5})\Z")
_TAG = re.compile(r"[<\[◁](/?)(\|*dsml\|+|\|?)(?:[a-z]+:)?(\w[\w-]*)([ =].*?)?(\|?)/?[>\]▷]")
_EDGE = re.compile(r"^(?:start|begin|end)_(?:of_)?|_(?:start|begin|end)$")
_THINKING = {"think", "thinking", "thought", "reasoning", "reasoning_scratchpad", "tool_response", "思考"}
_ANSWERS = {"final", "final_answer", "answer", "response", "solution"}
_CALLS = {"tool_call", "tool_calls", "toolcall", "tool_calls_section", "tool_use", "function_call", "function_calls"}
_TURNS = {"start_of_turn", "end_of_turn", "eos", "/s"}
_ALSO_XML = {"thought", "reasoning", "answer", "response", "solution", "s"}  # plausible in a document, too
_MID_SENTENCE = re.compile(r"(?:[\w,:] |(?:^|\s)[\"'*]+|[“‘(「\\]|^ *> ?)\Z")
_CALL_FOLLOWS = re.compile(r"\s*(?:[{<\[]|```)|\n?[\w.:-]+\s*[<{(\[\n]")
_CALL_MAY_FOLLOW = re.compile(r"\s*(?:[\w.:-]*\s*|``?)")
_BARE_CALL = '"name"'
_CALL_OBJECT = re.compile(r'\{\s*"name"\s*:\s*"[\w.-]{1,128}"\s*,\s*"(?:arguments|parameters)"')
_ROLE = re.compile(r"(?:assistant|model|(user|system))?\s*")

WrittenCall = tuple[str, str]  # a tool's name, and the text of its arguments
_ReadCalls = Callable[[str], list[WrittenCall] | None]
_Kind = Literal["prose", "thinking", "answer", "call", "header", "role", "token"]


@dataclass(frozen=True, slots=True)
class _Tag:
    kind: _Kind
    name: str = ""
    closing: bool = False
    special: bool = False  # a template's own token, which no document has


def _tag(token: str) -> _Tag:
    if not (match := _TAG.fullmatch(token.lower().replace("｜", "|").replace("▁", "_"))):
        return _Tag("prose")
    slash, bar, word, attributes, last_bar = match.groups()
    special = bool(bar or last_bar)
    name = _EDGE.sub("", word) if special else word
    closing = bool(slash or (last_bar and not bar) or (special and "end" in word.split("_")))
    names_tool = name in ("function", "invoke") and re.match("=| name=", attributes or "")
    kind: _Kind = "token" if special or slash + word in _TURNS else "prose"
    if token[0] == "[" and name not in ("think", "tool_calls"):
        kind = "prose"
    elif name in _THINKING or (name == "channel" and bool(bar) != bool(last_bar)):  # Gemma's has one bar
        kind = "thinking"
    elif name in _ANSWERS or (special and name == "content"):
        kind = "answer"
    elif name in _CALLS or "dsml" in bar or names_tool or (special and name in ("python_tag", "action")):
        kind = "call"
    elif special and word in ("start", "channel"):  # OpenAI's harmony format
        kind = "header"
    elif word == "start_of_turn" or (special and word in ("im_start", "start_header_id", "begin", "turn")):
        kind = "token" if closing else "role"
    return _Tag(kind, name, closing, special)


def call_starts(text: str) -> list[int]:
    """Where the text has what could open a tool call."""
    tags = ((match.start(), _tag(match[0])) for match in _TOKEN.finditer(text) if len(match[0]) > 2)
    starts = [start for start, tag in tags if tag.kind in ("call", "header") and not tag.closing]
    return sorted([*starts, *(match.start() for match in _CALL_OBJECT.finditer(text))])


def without_reasoning(text: str) -> str:
    """For a whole text that is sent as it is, in which no call can be run."""
    split = MarkupSplitter()
    split.feed(text)
    split.close(must_answer=True)
    return "".join(split.answer)


class _UndecidedError(Exception):
    """What a token means depends on text that has not arrived."""


class MarkupSplitter:
    """Reads one text as it streams. The result does not depend on where its pieces break.

    A tag in code, or in the middle of a sentence, is being talked about and stays in the answer.
    """

    def __init__(self, read_calls: _ReadCalls = lambda _: None, *, thinks_first: bool = False) -> None:
        """`read_calls` is given each call's markup, and returns None if that is part of the answer after all.

        With `thinks_first`, the text is expected to begin as reasoning that only has a closing tag.
        """
        self.answer: list[str] = []
        self.thought: list[str] = []
        self.calls: list[WrittenCall] = []
        self.unopened = False  # a closing tag showed that the text had begun as reasoning
        self._read_calls = read_calls
        self._thinks_first = thinks_first
        self._held = ""
        self._ended = False
        self._line = ""  # the end of the current line
        self._said = False  # the answer has more than white space
        self._marked = False  # any markup was found
        self._reasoned = False
        self._fence = ""
        self._span = ""
        self._inside: _Tag | None = None
        self._call: list[str] = []
        self._in_string = False  # of a call's JSON
        self._counted = 0  # the pieces of the call whose quotes were counted
        self._maybe_answer: int | None = None  # where the thought begins that may be the answer
        self._mentioned: set[str] = set()
        self._is_document = False

    @property
    def settled(self) -> bool:
        """Whether the answer so far may be shown."""
        return self._ended or (self._said and (self._reasoned or not self._thinks_first))

    def feed(self, piece: str) -> None:
        text = self._held + piece
        unfinished = None if self._ended else _UNFINISHED.search(text, max(0, len(text) - _LOOKAHEAD))
        end = unfinished.start() if unfinished else len(text)
        at = 0
        while at < end and (match := _TOKEN.search(text, at, end)):
            self._write(text[at : match.start()])
            try:
                at = match.end() + self._read(match[0], text[match.end() : match.end() + _LOOKAHEAD])
            except _UndecidedError:
                self._held = text[match.start() :]
                return
        self._write(text[at:end])
        self._held = text[max(at, end) :]

    def close(self, *, must_answer: bool) -> None:
        """With `must_answer`, reasoning that was never closed, or that nothing follows, is taken for the answer."""
        self._ended = True
        self.feed("")
        is_open = self._inside is not None and self._inside.kind == "thinking"
        self._end_call()
        if must_answer and not self.calls and self._maybe_answer is not None and (is_open or not self._said):
            text = "".join(self.thought[self._maybe_answer :])
            del self.thought[self._maybe_answer :]
            self._maybe_answer = None
            self._inside = None
            self._line = ""
            self.feed(text)
            self._end_call()

    def _write(self, text: str) -> None:
        if not text:
            return
        self._line = (self._line + text[-_LOOKAHEAD:]).rpartition("\n")[2][-_LOOKAHEAD:]
        if self._inside is None:
            if text := text.lstrip() if self._marked and not self._said else text:
                self.answer.append(text)
                self._said = self._said or not text.isspace()
        elif self._inside.kind == "call":
            self._call.append(text)
        else:
            self.thought.append(text)

    def _enter(self, tag: _Tag | None) -> None:
        if not self._said:
            self.answer = []
        self._inside = tag
        self._marked = True
        self._reasoned |= tag is not None and tag.kind == "thinking"
        self._line = ""
        self._span = ""

    def _wait(self, ahead: str) -> None:
        if not self._ended and len(ahead) < _LOOKAHEAD:
            raise _UndecidedError

    def _read(self, token: str, ahead: str) -> int:
        """Returns how much of the text ahead belonged to the token."""
        tag = _tag(token)
        if self._inside and self._inside.kind == "call":
            self._read_in_call(self._inside, tag, token)
            return 0
        if tag.kind != "prose" and not self._is_talked_about(tag, ahead):
            return self._obey(tag, token, ahead)
        if not self._inside:
            if token == "{" and not self._said and self._is_bare_call(ahead):
                self._inside = _Tag("call")
            elif not self._fence and not self._span and token[0] == "<" and not tag.closing:
                self._is_document |= tag.kind == "prose"
                self._mentioned.add(tag.name)
            self._follow_code(token)
        self._write(token)
        return 0

    def _is_bare_call(self, ahead: str) -> bool:
        if _BARE_CALL.startswith(ahead.lstrip()):
            self._wait(ahead)
        return ahead.lstrip().startswith(_BARE_CALL)

    def _follow_code(self, token: str) -> None:
        starts_line = not self._line.strip(" \t>")
        if self._fence:
            if token.startswith(self._fence) and (starts_line or self._fence in self._line):
                self._fence = ""
        elif token in ("\n", self._span):
            self._span = ""
        elif not self._span and (token.startswith("```") or (token.startswith("~~~") and starts_line)):
            self._fence = token
        elif not self._span and token[0] == "`":
            self._span = token

    def _is_talked_about(self, tag: _Tag, ahead: str) -> bool:
        mid_sentence = bool(_MID_SENTENCE.search(self._line[-8:]))
        if self._inside:
            ends = tag.closing if tag.kind == "thinking" else tag.kind != "call" and not mid_sentence
            return not ends or (self._line.endswith("`") and self._line.count("`") % 2 == 1)
        if self._fence or self._is_in_span(ahead):
            return True
        if tag.closing and tag.name in self._mentioned:
            self._mentioned.remove(tag.name)
            return True
        in_document = self._is_document or (tag.name in ("response", "solution") and not self._marked)
        if in_document and tag.name in _ALSO_XML and not tag.special:
            return True
        if tag.kind == "call" and not tag.closing:
            if _CALL_MAY_FOLLOW.fullmatch(ahead):
                self._wait(ahead)
            is_call = _CALL_FOLLOWS.match(ahead) or not (ahead.strip() or mid_sentence)
            return not is_call or self._line.lstrip().startswith(">")
        if mid_sentence and (tag.kind == "token" or (tag.closing and tag.kind != "thinking")):
            if not ahead:
                self._wait(ahead)
            return ahead[:1] not in ("", "\n", "<")
        return mid_sentence

    def _is_in_span(self, ahead: str) -> bool:
        """A backtick that nothing closes on its line opens no code."""
        line, line_ends, _ = ahead.partition("\n")
        if self._span and self._span not in line and not line_ends:
            self._wait(ahead)
        return bool(self._span) and (self._span in line or len(line) == _LOOKAHEAD)

    def _obey(self, tag: _Tag, token: str, ahead: str) -> int:
        if tag.kind == "header":
            return self._read_header(ahead)
        word_follows = tag.kind == "role" or (tag.name == "channel" and not tag.closing)
        if word_follows and re.fullmatch(r"[a-z]*\s*", ahead):
            self._wait(ahead)
        if tag.kind == "role" and (role := _ROLE.match(ahead)):
            self._enter(tag if role[1] else None)  # a model that writes the person's next message is not answering
            return role.end()
        if tag.kind == "thinking" and not tag.closing and not token.endswith("/>"):
            if not self._inside and tag.name != "tool_response":
                self._maybe_answer = len(self.thought)
            self._enter(tag)
            return len(ahead) - len(ahead.removeprefix("thought")) if tag.name == "channel" else 0
        if tag.kind == "call" and not tag.closing:
            self._enter(tag)
            self._write(token)
        elif tag.kind == "thinking" and tag.closing and not self._reasoned:
            self.unopened = self._said
            self._reasoned = True
            self.calls = []
            self._maybe_answer = 0
            self.thought += self.answer
            self._said = False
            self._enter(None)
        elif not self._inside or (self._inside.kind == "thinking" and (tag.kind != "token" or tag.name == "end")):
            self._maybe_answer = None if self._inside else self._maybe_answer
            self._enter(None)
        return 0

    def _read_header(self, ahead: str) -> int:
        header, found, _ = ahead.partition("<|message|>")
        if not found:
            self._wait(ahead)
            header = re.split(r"(?<=final)|(?<=analysis)|[^a-z<|>]", ahead, maxsplit=1)[0]
        if recipient := re.search(r"to=(\S+?)(?:\s|<|$)", header):
            self._enter(_Tag("call", "call"))
            self._write(f"<|call|>{recipient[1]}")
        else:
            self._enter(_Tag("thinking") if "analysis" in header else None)
        self._maybe_answer = None
        return len(header + found)

    def _read_in_call(self, opened: _Tag, tag: _Tag, token: str) -> None:
        self._write(token)
        closes = opened.name and tag.name == opened.name and (tag.closing or tag.name == "call")
        if closes and not self._ends_in_string():
            self._end_call()

    def _ends_in_string(self) -> bool:
        """A call may write a file that holds its own closing tag."""
        text = "".join(self._call[self._counted :])
        self._counted = len(self._call)
        if self._in_string or re.match(r"<[^>]*>\s*[{\[]", text):
            self._in_string ^= re.sub(r"\\.", "", text).count('"') % 2 == 1
        return self._in_string

    def _end_call(self) -> None:
        markup = "".join(self._call)
        if not markup:
            return
        self._call = []
        self._counted = 0
        self._in_string = False
        self._inside = None
        if (calls := self._read_calls(markup)) is None:
            self._write(markup)
        else:
            self.calls += calls
            self._enter(None)
