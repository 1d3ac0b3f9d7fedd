"""What a provider's error says, whichever of the usual shapes it comes in."""

import json
import re
from dataclasses import dataclass
from typing import Any

_MAX_NESTING = 8
_REASON_KEYS = ("message", "error", "detail", "msg", "reason", "base_resp", "status_msg", "status", "title")
_UNIT_SECONDS = {"ms": 0.001, "m": 60, "분": 60, "分": 60, "h": 3600}
_AMOUNT = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?|분|초|分钟?|秒)(?![a-z])"
_DURATION = rf"((?:{_AMOUNT} ?){{1,3}})"
_WAITS = (
    re.compile(rf"retry_?delay\W{{1,8}}{_DURATION}", re.I),  # Google's RetryInfo
    re.compile(rf"(?:again|retry) (?:in|after) {_DURATION}", re.I),
    re.compile(rf"{_DURATION}(?:후|뒤|之?后|後)"),
)
_WAIT_FIELD = re.compile(r'retry[_-]?after(?:_seconds)?\\?": ?\\?"?(\d{1,9}(?:\.\d+)?)', re.I)


@dataclass(frozen=True, slots=True)
class ErrorBody:
    """A provider's error, read."""

    text: str  # all of it, with JSON's escapes undone
    reason: str  # the sentence that is meant for a person

    @classmethod
    def read(cls, body: str) -> "ErrorBody":
        value = _parsed(body)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        printable = "".join(char if char.isprintable() else " " for char in _reason(value, _MAX_NESTING))
        return cls(text, " ".join(printable.split()))

    @property
    def wait(self) -> float | None:
        """The seconds after which the request may be made again."""
        if found := _WAIT_FIELD.search(self.text):
            return float(found[1])
        if not (found := next(filter(None, (wait.search(self.text) for wait in _WAITS)), None)):
            return None
        amounts = re.findall(_AMOUNT, found[1].lower())
        return sum(float(number) * _UNIT_SECONDS.get(unit, _UNIT_SECONDS.get(unit[0], 1)) for number, unit in amounts)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _reason(value: Any, depth: int) -> str:
    if not depth:
        return ""
    if isinstance(value, list):  # Gemini wraps its error in one
        return " ".join(_reason(item, depth - 1) for item in value[:3])
    if isinstance(value, str):
        inner = _parsed(value)  # a gateway quotes the error of the provider behind it
        if isinstance(inner, dict | list):
            return _reason(inner, depth - 1)
        return "" if re.match(r"\s*<[!?a-zA-Z]", value) else value
    if not isinstance(value, dict):
        return ""
    metadata = value.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None  # beside it, OpenRouter says only that it failed
    named = (value.get(key) for key in _REASON_KEYS)
    return next(filter(None, (_reason(candidate, depth - 1) for candidate in (raw, *named))), "")
