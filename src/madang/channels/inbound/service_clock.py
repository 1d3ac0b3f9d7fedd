"""The time at a chat service. Its messages are stamped by that clock, and ours may be wrong."""

import time
from contextlib import suppress

from madang.core.clock import Clock

SKEW_SECONDS = 60  # two clocks that differ by less count as agreeing


class ServiceClock:
    """Estimates a chat service's time from the stamps on its messages."""

    def __init__(self, ours: Clock) -> None:
        self._ours = ours
        self._told: tuple[str, float] | None = None  # the last `Date` header, and when it came by the monotonic clock

    def note(self, date: str | None) -> None:
        if date:
            self._told = date, time.monotonic()

    def now(self) -> float:
        ours = self._ours.now()
        if self._told:
            from email.utils import parsedate_to_datetime

            with suppress(ValueError, OverflowError):
                theirs = parsedate_to_datetime(self._told[0]).timestamp() + time.monotonic() - self._told[1]
                return theirs if abs(theirs - ours) > SKEW_SECONDS else ours
        return ours
