"""Whether a request was refused for its size, and which part was too large: the reply asked for, or the prompt.

Providers word this in many ways and languages, but they quote numbers, and we know the request's own.
"""

import math
import re
from dataclasses import dataclass

from madang.core.models import ModelRequest
from madang.core.tokens import prompt_tokens
from madang.models.failures import ProviderError
from madang.models.wire import Call

_MIN_REPLY = 256
_MIN_REPLY_IN_FULL_WINDOW = 1024  # with less room than this, it is the history that must shrink
_MIN_WINDOW = 2048
_ESTIMATE_ERROR = 2.5  # our count of a prompt and a provider's differ by less than this factor
_NEARLY = 0.75
_NUMBER = re.compile(r"(?<![\w./-])(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\w/-]|\.\d)", re.ASCII)
# Not as a key, which is the request being echoed.
_REPLY_FIELD = re.compile(r'max[_ ]?(completion_|output_?|new_)?tokens?(?![a-z]|\\?":)', re.I)
# The refusal is about one item of the request, or about `max_tokens` but not for being large.
_OTHER_FAULT = re.compile(r"(tools|messages|input)[.\[]\d|budget_tokens|unsupported.parameter|below minimum", re.I)


@dataclass(frozen=True, slots=True)
class SmallerReply:
    """A `max_tokens` that the provider should accept."""

    tokens: int
    lasting: bool = False  # the model's own limit, whatever the prompt


class SizeRefusal:
    """A refusal's numbers, beside the size of the request as it was sent."""

    def __init__(self, error: ProviderError, call: Call, request: ModelRequest) -> None:
        self._error = error
        self._window = call.model.context_window
        self._asked = request.max_tokens or call.model.max_tokens
        self._prompt = max(prompt_tokens(request), 1)
        quoted = {int(number.replace(",", "")) for number in _NUMBER.findall(error.body.reason[:2000])}
        self._quoted = quoted - {error.status, 0, 1}
        self._quotes_reply = self._asked in quoted  # an echo, or a limit that happens to be the same
        self._numbers = self._quoted - {self._asked}
        self._names_reply = bool(_REPLY_FIELD.search(error.body.text))
        self._other_fault = bool(_OTHER_FAULT.search(error.body.reason))

    def smaller_reply(self) -> SmallerReply | None:
        """What to ask for instead, if `max_tokens` alone is to blame."""
        error = self._error
        if self._other_fault or error.status not in (400, 402, 413, 422, 429, 500) or error.retry_after is not None:
            return None
        if error.kind != "billing" and (room := self._room_beside_prompt()) is not None:
            return SmallerReply(room) if _MIN_REPLY_IN_FULL_WINDOW <= room < self._asked else None
        only_window = error.kind == "request" and self._quoted == {self._asked} and not self._names_reply
        if error.kind == "overflow" or only_window:  # the prompt's size is not quoted, so our estimate must do
            room = max(self._numbers or self._quoted, default=0) - round(self._prompt / _NEARLY)
            return SmallerReply(room) if _MIN_REPLY_IN_FULL_WINDOW <= room < self._asked else None
        if error.status == 429 or not (self._names_reply or self._quotes_reply):
            return None
        if lower := [number for number in self._numbers if number < self._asked]:
            # What credit covers shifts from one request to the next.
            tokens = max(lower) * 9 // 10 if error.kind == "billing" else max(lower)
            return SmallerReply(tokens, lasting=error.kind == "request") if tokens >= _MIN_REPLY else None
        if self._names_reply and error.kind == "request" and self._asked >= 2 * _MIN_REPLY_IN_FULL_WINDOW:
            return SmallerReply(self._asked // 2, lasting=True)
        return None

    def is_overflow(self) -> bool:
        """Whether a refusal with no other explanation is best explained by a full window."""
        error = self._error
        # Some gateways turn every error into a 500, and one inside a stream has no status.
        passed_on = error.status == 500 and self._quoted and re.search("token|토큰", error.body.reason, re.I)
        if self._other_fault or error.status == 403 or not (error.kind == "request" or passed_on):
            return False
        windows = (n for n in self._quoted if n >= _MIN_WINDOW and (n % 1000 == 0 or n % 1024 == 0))
        if any(self._prompt / _ESTIMATE_ERROR < window <= self._prompt / _NEARLY for window in windows):
            return True
        return self._prompt >= _NEARLY * self._window or self._room_beside_prompt() is not None

    def _room_beside_prompt(self) -> int | None:
        """The refusal quotes a limit, and the prompt's size alone or with the reply's. What is left for the reply."""
        numbers = self._numbers
        readings = []
        for count in numbers | {number - self._asked for number in numbers if number > self._asked}:
            total = count + self._asked
            limits = [limit for limit in numbers - {count} if _MIN_WINDOW <= limit < total]
            if self._quotes_reply and total in numbers and not limits:
                limits = [self._asked]  # the whole window was asked for
            adds_up = {count, total} <= numbers
            distance = abs(math.log(count / self._prompt))
            if limits and (adds_up or distance < math.log(_ESTIMATE_ERROR)):
                readings.append((not adds_up, distance, max(limits) - count))
        return min(readings)[2] if readings else None
