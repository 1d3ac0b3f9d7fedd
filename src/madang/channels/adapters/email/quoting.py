"""A reply's own words, without the earlier mail that its client quotes and without the signature."""

import re
from itertools import dropwhile, takewhile

_FORWARD = re.compile(r"(?i)-+ ?(?:forwarded |전달된 (?:메시지|메일))|begin forwarded message")
_FORWARD_SUBJECT = re.compile(r"(?i)\s*\[?(?:fwd?|전달|転送|wg|tr) ?[:\]]")
_RULE = re.compile(r"(?i)-{2,} ?(?:original message|원본 (?:메시지|메일)) ?-{2,}")
_FROM = re.compile(r"(?i)\*?(?:from|보낸 ?사람|von|de|差出人)\*? ?:")
_DATE = re.compile(r"(?i)\*?(?:sent|date|보낸 ?날짜|날짜|gesendet|envoyé|送信日時)\*? ?:")
_WROTE = re.compile(r"(?i)(?:wrote|작성|작성함|a écrit|escribió|schrieb .*|写道|>) ?[:：]$")
_HEADER = re.compile(r"(?i)\*?(?:from|sent|date|to|cc|subject|보낸 ?사람|보낸 ?날짜|날짜|받는 ?사람|참조|제목)\*? ?:")
_WORD = re.compile(r"[^\W_]+")
_DATED = re.compile(r"\d{4}|\d:\d\d")


def own_words(text: str) -> str:
    """A quotation that is answered underneath stays, and so does whatever is forwarded."""
    lines = text.split("\n")
    kept = lines[: _end_of_own(lines)]
    while kept and (not kept[-1].strip() or kept[-1].startswith(">") or set(kept[-1].strip()) == {"_"}):
        kept.pop()
    return "\n".join(kept).strip()


def split_forward(subject: str, text: str) -> tuple[str, str | None]:
    """The sender's own words, and what they forward. A forward with no sign of where it begins is all forwarded."""
    lines = text.split("\n")
    announced = bool(_FORWARD_SUBJECT.match(subject))
    start = 0 if announced else None
    for index, line in enumerate(lines):
        if _FORWARD.match(line.strip()) or (announced and line.startswith(">")):
            start = index
            break
        if (quotation := _quotation_at(lines, index)) is not None:
            start = quotation if announced else None
            break
    return (text, None) if start is None else ("\n".join(lines[:start]).strip(), "\n".join(lines[start:]).strip())


def edited_quotation(text: str, original: str) -> str:
    """The quotation of `original`, if it has words that the original lacks. Outlook marks no quoted line."""
    lines = text.split("\n")
    start = next((at for at in range(len(lines)) if _quotation_at(lines, at) is not None), len(lines))
    body = list(dropwhile(lambda line: not line.strip() or _HEADER.match(line), lines[start + 1 :]))
    end = next((begins for at in range(len(body)) if (begins := _quotation_at(body, at)) is not None), len(body))
    quoted = "\n".join(line for line in body[:end] if not line.startswith(">")).strip()
    return quoted if set(_WORD.findall(quoted)) - set(_WORD.findall(original)) else ""


def _end_of_own(lines: list[str]) -> int:
    for index, written in enumerate(lines):
        if _FORWARD.match(written.strip()):
            break
        if written == "-- ":
            return index
        if (start := _quotation_at(lines, index)) is not None:
            return start
    return len(lines)


def _quotation_at(lines: list[str], index: int) -> int | None:
    """Where an earlier mail begins, if this line announces one."""
    line = lines[index].strip()[:400]
    if _RULE.fullmatch(line) or (_FROM.match(line) and any(map(_DATE.match, lines[index + 1 : index + 4]))):
        return index
    start = _attribution(lines, index)
    return None if start is None or _is_answered_inline(lines, index + 1) else start


def _attribution(lines: list[str], index: int) -> int | None:
    """Where "On <date>, Kim <address> wrote:" starts, if it ends on this line. Clients wrap it."""
    line = lines[index].strip()
    if line.startswith(">") or len(line) > 400 or not _WROTE.search(line):
        return None
    if _DATED.search(line):
        return index
    return index - 1 if index and _DATED.search(lines[index - 1]) and "@" in lines[index - 1] + line else None


def _is_answered_inline(lines: list[str], start: int) -> bool:
    """Where the quotation has no marks, all that follows is taken for it."""
    rest = takewhile(lambda line: line != "-- ", (lines[at] for at in range(start, len(lines))))
    said = (line for line in rest if line.strip())
    return next(said, "").startswith(">") and not all(line.startswith(">") for line in said)
