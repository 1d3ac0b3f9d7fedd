"""Text as concepts and topics, so that a request and a description can meet in different words or languages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from madang.search.ranking import terms
from madang.system.files import read_text

HANGUL_WORD = re.compile("[가-힣]+")
_WORD = re.compile(r"[가-힣]+|[a-z0-9]+")
_LONGEST = 6
# What may follow a noun, or turn it into a verb; then what may follow a verb's stem.
_ENDING = re.compile(
    "(?:들)?(?:에서|에게|한테|으로|이랑|부터|까지|처럼|보다|이나|이야|인데|[이가은는을를에의도만로와과랑좀])?[는도만]?"
    "|[해하한할했].*|어요?|[지고네]|는[데지]|줘|줄래"
)


@dataclass(slots=True)
class Reading:
    """Concepts and topics are named so that they are terms to a ranker."""

    concepts: list[str] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # Korean words and parts of words that have no concept


@cache
def _thesaurus() -> dict[str, Reading]:
    """By word as it is written, and by `-` with an English stem."""
    table: dict[str, Reading] = {}
    for topic, paragraph in enumerate(read_text(Path(__file__).with_name("concepts.txt")).split("\n\n")[1:]):
        for number, line in enumerate(paragraph.split("\n")):
            words = line.removeprefix("~").split()
            stems = [f"-{stem}" for word in words if word.isascii() for stem in terms(word)]
            for key in dict.fromkeys([*words, *stems]):
                entry = table.setdefault(key, Reading())
                if not line.startswith("~"):
                    entry.concepts.append(f"c{topic}x{number}")
                if "\n~" in paragraph and f"t{topic}" not in entry.topics:
                    entry.topics.append(f"t{topic}")
    return table


def read(text: str) -> Reading:
    table = _thesaurus()
    reading = Reading()
    words = _WORD.findall(text.lower())
    for word, following in zip(words, [*words[1:], ""], strict=False):
        # Spacing is free: 할 일 and 할일 are one word, and so are "to-do" and "todo".
        sizes = [len(following)] if following.isascii() else range(1, min(len(following), 3) + 1)
        joined = [pair for size in sizes if size and (pair := word + following[:size]) in table]
        for key in (*joined, *_keys(word)):
            if entry := table.get(key):
                reading.concepts += entry.concepts
                reading.topics += entry.topics
            if not (entry and entry.concepts) and not key.isascii():
                reading.unknown.append(key)
    return reading


def stems(word: str) -> Iterator[str]:
    """What a Korean word may be without its ending."""
    return (word[:size] for size in range(1, len(word) + 1) if _ENDING.fullmatch(word, size))


@lru_cache(maxsize=8192)
def _keys(word: str) -> tuple[str, ...]:
    """A listed word means only what its own lines say: "training" has nothing to do with railways."""
    table = _thesaurus()
    if not word.isascii():
        return tuple(_pieces(word, table))
    return (word,) if word in table else tuple(f"-{stem}" for stem in terms(word))


def _pieces(word: str, table: dict[str, Reading]) -> Iterator[str]:
    """Splits a compound at the longest known words. One syllable is too little, unless only an ending follows."""
    start = at = 0
    while at < len(word):
        sizes = range(min(_LONGEST, len(word) - at), 1, -1)
        if known := next((word[at : at + size] for size in sizes if word[at : at + size] in table), ""):
            yield from filter(None, (word[start:at], known))
            start = at = at + len(known)
        else:
            at += 1
    if not start and word[0] in table and _ENDING.fullmatch(word, 1):
        yield word[0]
    if (not start and len(word) > 1) or (start and not _ENDING.fullmatch(word, start)):
        yield word[start:]
