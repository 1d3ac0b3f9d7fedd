"""Dates in file names and in queries."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_MONTH = rf"(?P<m>{'|'.join(_MONTHS.split())}|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec))\b\.?"
_DAY = r"(?P<d>[0-3]?\d)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<y>(?:19|20)\d\d)(?!\d)"
_FORMS = (  # most exact first
    rf"{_YEAR}[-./] ?(?P<m>[01]?\d)(?:[-./] ?(?P<d>[0-3]?\d))?(?!\d)",
    rf"(?:{_YEAR} ?[년年] ?)?(?P<m>[01]?\d) ?[월月](?: ?(?P<d>[0-3]?\d) ?[일日号])?",
    rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
    rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
    rf"\b{_MONTH},? (?:of )?{_YEAR}",
    rf"\b(?:in|of|during|since|last|this|early|mid|late|and|before|after)[ -]{_MONTH}",  # not the verb "may"
    rf"(?<!\d){_YEAR}",
)
_RELATIVE = (
    ("그저께|그제|day before yesterday|一昨日|前天", 2),
    ("yesterday|어제|昨日|昨天", 1),
    ("today|오늘|今日|今天", 0),
)
# A note often tells of the days before it, and sometimes of those to come.
_TOLD_DAYS_LATER = 10
_TOLD_DAYS_EARLIER = 3


@dataclass(frozen=True, slots=True)
class Period:
    """A day, a month or a year. Without a year it stands for every year's."""

    year: int | None
    month: int | None
    day: int | None

    def nearness(self, written: date) -> float:
        """1 for a note from the period, fading to 0 for one written some days outside it."""
        try:
            year = self.year or written.year
            first = date(year, self.month or 1, self.day or 1)
            last = date(year, self.month or 12, self.day or calendar.monthrange(year, self.month or 12)[1])
        except ValueError:
            return 0
        outside = max((written - last).days / _TOLD_DAYS_LATER, (first - written).days / _TOLD_DAYS_EARLIER)
        return 1 if outside <= 0 else 0.8 * max(1 - outside, 0)


def periods_in(query: str, today: date) -> list[Period]:
    text = query.casefold()
    found = []
    for form in _FORMS:
        for match in re.finditer(form, text):
            year, month, day = (match.groupdict().get(part) or "" for part in "ymd")
            number = _MONTH_NUMBERS.get(month[:3]) or int(month or 0)
            found.append(Period(int(year or 0) or None, number or None, int(day or 0) or None))
        text = re.sub(form, " ", text)
    for words, days_ago in _RELATIVE:
        if re.search(words, text):
            day = today - timedelta(days_ago)
            return [*found, Period(day.year, day.month, day.day)]
    return found


def day_of(name: str) -> date | None:
    """The date in a name such as `memory/2026-03-14-trip.md`."""
    if match := re.search(r"\d{4}-\d\d-\d\d", name):
        with suppress(ValueError):
            return date.fromisoformat(match[0])
    return None
