"""Reads the tool calls that a model wrote as text, in its chat template's format, and that its server did not parse."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice, pairwise

from madang.core.messages import AssistantMessage, text_of
from madang.core.models import ModelRequest
from madang.models.markup import WrittenCall, call_starts

_MAX_CALLS = 64
_PREFIX = r"(?:[a-z]{1,12}:|[|｜]{1,2}DSML[|｜]{1,2})?"
_NAMED = r"(?:=| name=)[\"']?([^\s\"'<>]{1,128})[^<>]{0,40}>"
_FUNCTION = re.compile(rf"<{_PREFIX}(?:function|invoke){_NAMED}")
_PARAMETER = re.compile(rf"<{_PREFIX}parameter{_NAMED}|<arg_key>([^<]{{1,128}})</arg_key>\s*<arg_value>")
_PARAMETER_END = re.compile(rf"</{_PREFIX}(?:parameter|arg_value)>")
_ANY_TAG = re.compile(r"<[^<>\n]{1,120}>|\[CALL_ID\]\w+|\[[A-Z_]{4,12}\]|```(?:json)?")
_NAME = re.compile(r"(?:functions\.|call:)?([A-Za-z_][\w.-]*)")
_JSON_START = re.compile(r"\{|\[(?=\s*\{)")
_ARGUMENTS = ("arguments", "parameters", "args", "input")
UNREADABLE = (
    "The call was written in the reply's text, in a form that could not be read, so nothing ran. "
    "Call the tool again, in strict JSON: double quotes, and no trailing comma."
)


class TextCalls:
    """Reads the calls in the text of one reply."""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._count = 0

    def read(self, markup: str) -> list[WrittenCall] | None:
        """None if this is no call of the model's own: plain JSON, or a quotation."""
        if self._count >= _MAX_CALLS:
            return []
        calls = list(islice(_calls_in(markup), _MAX_CALLS)) or [("", None)]
        self._count += len(calls)
        offered = {tool.name for tool in self._request.tools}
        is_call = markup.rstrip().endswith("}") and all(name in offered and text for name, text in calls)
        if markup.startswith("{") and not is_call:
            return None
        if any(name and self._is_quoted(name, text or "", len(markup)) for name, text in calls):
            return None
        return [(name, UNREADABLE if text is None or not name else text) for name, text in calls if offered]

    def _is_quoted(self, name: str, arguments: str, length: int) -> bool:
        """A call that a page, a file or a message spelled out must not run because the model repeats it."""
        words = _words(f"{name} {arguments}")
        return any(words <= all_words and words <= _words(seen[: 4 * length]) for seen, all_words in self._seen)

    @cached_property
    def _seen(self) -> list[tuple[str, set[str]]]:
        """What follows each opening of a call in others' text, and its words."""
        texts = [text_of(one.content) for one in self._request.messages if not isinstance(one, AssistantMessage)]
        found = (text[start:end] for text in texts for start, end in pairwise([*call_starts(text), len(text)]))
        return [(seen, _words(seen)) for seen in found]


def _words(text: str) -> set[str]:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
    return set(re.findall(r"\w+", re.sub(r"\\+[nrt]", " ", text)))


def _calls_in(markup: str) -> Iterator[tuple[str, str | None]]:
    """Arguments are None where they cannot be read, and empty where there are none."""
    inner = _ANY_TAG.sub(" ", markup).lstrip()
    head, *functions = _FUNCTION.split(markup)
    if functions and not _JSON_START.search(head):
        for name, body in zip(functions[::2], functions[1::2], strict=True):
            yield name, _xml_arguments(body)
    elif "{" not in markup.partition("<arg_key>")[0] and (named := _NAME.match(inner)):
        rest = markup.partition(named[0])[2]
        yield named[1], _xml_arguments(rest)
    else:
        yield from _json_calls(markup)


def _xml_arguments(body: str) -> str | None:
    head, *parts = _PARAMETER.split(body)
    rest = _ANY_TAG.sub("", head).strip()
    if not parts:
        if rest.startswith("{"):
            return head[head.index("{") : head.rfind("}") + 1] or None
        return "" if not rest and "</" in head else None
    arguments: dict[str, str] = {}
    for name, key, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if not (ends := list(_PARAMETER_END.finditer(text))):
            return None
        arguments[name or key] = text[: ends[-1].start()].removeprefix("\n").removesuffix("\n")
    # A call that was cut off between two parameters would run without the second.
    return json.dumps(arguments, ensure_ascii=False) if "</" in text[ends[-1].end() :] else None


def _json_calls(markup: str) -> Iterator[tuple[str, str | None]]:
    """Objects that hold a name and arguments, or arguments that follow a name."""
    at = 0
    decoder = json.JSONDecoder(strict=False)
    while start := _JSON_START.search(markup, at):
        names = _NAME.findall(_ANY_TAG.sub(" ", markup[at : start.start()]))
        try:
            value, at = decoder.raw_decode(markup, start.start())
        except (ValueError, RecursionError):
            named = re.search(r"""\bname["']?\s*:\s*["']([\w.-]+)["']""", markup[start.start() :])
            yield names[-1] if names else named[1] if named else "", None
            return
        if names:
            yield names[-1], markup[start.start() : at]
            continue
        for item in value if isinstance(value, list) else [value]:
            yield _json_call(item)


def _json_call(item: object) -> tuple[str, str | None]:
    if not isinstance(item, dict):
        return "", None
    call = item["function"] if isinstance(item.get("function"), dict) else item
    name = str(call.get("name") or call.get("tool_name") or "")
    if key := next((key for key in _ARGUMENTS if key in call), None):
        return name, call[key] if isinstance(call[key], str) else json.dumps(call[key], ensure_ascii=False)
    return name, None if call.keys() - {"name", "id", "type"} else ""
