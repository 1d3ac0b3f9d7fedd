"""Lengths of time as people write them: `90s`, `20m`, `1h30m`, `2 days`."""

import re

_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "초"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes", "분"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours", "시간"), 3600),
    **dict.fromkeys(("d", "day", "days", "일"), 86400),
    **dict.fromkeys(("w", "week", "weeks", "주"), 7 * 86400),
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER})\s*([^\W\d]+)\s*")


def seconds_in(text: str, bare_unit: str | None = None) -> float:
    """Raises ValueError, so that it can validate a field. A number alone counts in `bare_unit`, if that is given."""
    given = text.strip().lower()
    if bare_unit and re.fullmatch(_NUMBER, given):
        given += bare_unit
    parts = _PART.findall(given)
    if not parts or _PART.sub("", given) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f'"{text}" is not a length of time. Write a number and a unit, as in 90s, 20m, 1h30m or 2d')
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def spelled(seconds: float) -> str:
    left = round(seconds)
    parts = []
    for unit in "dhms":
        count, left = divmod(left, int(_UNITS[unit]))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
