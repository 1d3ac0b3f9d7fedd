"""How likely a line is to answer a query: a weighted sum of signals from the line, its neighbours and its note."""

import heapq
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from functools import cache
from operator import mul
from typing import NamedTuple

from madang.memory.dates import periods_in
from madang.memory.index import PLACE_BITS, PLACE_MASK, IndexedLine, IndexView
from madang.memory.matching import Matches
from madang.memory.units import PERSONAL, PROPER_NAME, QUESTION, REPLACED, TELLS_TIME
from madang.search.ranking import saturation


class Signals(NamedTuple):
    """The evidence that a line answers a query."""

    line: float  # BM25 of the line
    before: float  # terms that only the line before it has
    asked: float  # the same, when that line is a question
    close: float  # terms within two lines
    around: float  # terms within four lines
    note: float  # BM25 of the whole note
    label: float  # the query names the line's label: "Mina: ...", "Address: ..."
    dated: float  # the query names the note's date
    when: float  # the query asks when, and the line tells a time
    length: float
    question: float
    answer: float
    personal: float
    proper_name: float
    early: float
    meaning: float  # similarity of the embeddings
    meaning_before: float


# Fitted by `benchmarks/recall.py --fit`; docs/memory.md says on what.
KEYWORD_WEIGHTS = Signals(3.9, 0.3, 2.7, 2.0, 1.8, 1.6, 2.4, 3.7, 1.6, -0.5, -0.5, 0.4, 0.3, 1.0, 0.9, 0, 0)
HYBRID_WEIGHTS = Signals(2.4, 0.1, 2.3, 1.8, 1.6, 1.1, 2.1, 3.5, 1.6, -0.3, -0.4, 0.2, 0.4, 1.1, 1.0, 2.8, 0.6)
_NEWEST = 0.15  # age only breaks near ties
_STRUCK = -1.5  # a fact that is struck through

_SEEDS = 70
_WIDE_SEEDS = 12
_MAX_DATED = 150
_SURPLUS = 2  # this many budgets' worth of matching lines are scored
_ASKS_WHEN = re.compile(
    r"\b(when|how long|(what|which) (year|month|day|date|time))\b|언제|며칠|몇 ?[시월년]|いつ|什么时候"
)

# Given the candidates so far, returns the similarity of those and of any others that are close in meaning.
Similarity = Callable[[Collection[int]], Mapping[int, float]]


class Candidate(NamedTuple):
    """A line with its signals."""

    id: int
    line: IndexedLine
    signals: Signals


def ranked(
    view: IndexView, query: str, today: date, budget: int, similarity: Similarity | None = None
) -> list[tuple[float, Candidate]]:
    """Best first, with scores from 1 down, and enough of them to fill a budget of characters."""
    weights = HYBRID_WEIGHTS if similarity else KEYWORD_WEIGHTS
    found = candidates(view, query, today, budget, similarity)
    if found and sum(len(one.line.text) for one in found) < budget:  # the matching lines are unusually short
        found = candidates(view, query, today, 20 * budget, similarity)
    # An undated file, such as MEMORY.md, is kept current.
    found.sort(key=lambda one: (view.documents[one.id >> PLACE_BITS].day or date.max, one.id))
    scored = []
    for age, one in enumerate(found):
        score = sum(map(mul, weights, one.signals)) + _NEWEST * age / len(found)
        scored.append((score + _STRUCK * (one.line.traits >= REPLACED), one))
    scored.sort(key=lambda pair: -pair[0])
    return [(math.exp((score - scored[0][0]) / 4), one) for score, one in scored]


def candidates(
    view: IndexView, query: str, today: date, budget: int, similarity: Similarity | None = None
) -> list[Candidate]:
    matches = Matches(view, query)
    dated = _dated(view, query, today)
    ids = _shortlist(view, matches, dated, budget)
    meaning = similarity(ids) if similarity else {}
    if not (lines := view.units(ids.union(meaning))):
        return []
    asks_when = bool(_ASKS_WHEN.search(query.casefold()))
    named = set(matches.terms)
    coverage = _coverage(matches, lines)
    best, _, best_close, best_around = (max(column) or 1 for column in zip(*coverage, strict=True))
    best_note = max(matches.by_document.values(), default=1)
    average = view.char_count / view.unit_count
    found = []
    for (unit, line), (own, before, close, around) in zip(lines.items(), coverage, strict=True):
        answer = unit - 1 in lines and lines[unit - 1].traits & QUESTION > 0
        length = len(line.text) / average
        signals = Signals(
            line=own / best * saturation(1, max(length, 0.5), b=0.5),
            before=before / best,
            asked=before / best * answer,
            close=close / best_close,
            around=around / best_around,
            note=matches.by_document.get(unit >> PLACE_BITS, 0) / best_note,
            label=not named.isdisjoint(line.label.split()),
            dated=dated.get(unit >> PLACE_BITS, 0),
            when=asks_when and line.traits & TELLS_TIME > 0,
            length=math.log(max(length, 0.3)),
            question=line.traits & QUESTION > 0,
            answer=answer,
            personal=line.traits & PERSONAL > 0,
            proper_name=line.traits & PROPER_NAME > 0,
            early=3 / (3 + (unit & PLACE_MASK)),
            meaning=meaning.get(unit, 0),
            meaning_before=meaning.get(unit - 1, 0),
        )
        found.append(Candidate(unit, line, signals))
    return found


def _coverage(matches: Matches, units: Iterable[int]) -> list[tuple[float, float, float, float]]:
    """The worth of the query's terms in each line, only in the one before, within two lines, and within four."""
    mask = matches.masks.get
    worth = matches.worth
    found = []
    for unit in units:
        own = mask(unit, 0)
        before = mask(unit - 1, 0)
        close = own | before | mask(unit - 2, 0) | mask(unit + 1, 0) | mask(unit + 2, 0)
        around = close | mask(unit - 4, 0) | mask(unit - 3, 0) | mask(unit + 3, 0) | mask(unit + 4, 0)
        found.append((worth(own), worth(before & ~own), worth(close), worth(around)))
    return found


def _shortlist(view: IndexView, matches: Matches, dated: Mapping[int, float], budget: int) -> set[int]:
    """The best matches with their neighbours, and the notes of a day that the query names."""
    worths = {mask: matches.worth(mask) for mask in set(matches.masks.values())}
    best = max(worths.values(), default=1)
    best_note = max(matches.by_document.values(), default=1)
    bonus = {n: best * (0.4 * score / best_note + dated.get(n, 0)) for n, score in matches.by_document.items()}
    rough = [worths[mask] + bonus[unit >> PLACE_BITS] for unit, mask in matches.masks.items()]
    count = max(_SURPLUS * budget * view.unit_count // (view.char_count or 1), _SEEDS)
    floor = min(heapq.nlargest(count, rough), default=0)
    seeds = [(score, unit) for score, unit in zip(rough, matches.masks, strict=True) if score >= floor]
    ids: set[int] = set()
    for place, (_, unit) in enumerate(heapq.nlargest(count, seeds)):
        reach = 4 if place < _WIDE_SEEDS else 2
        ids.update(range(unit - reach, unit + reach + 1))
    room = _MAX_DATED
    for document in sorted(dated, key=lambda n: (-dated[n], -bonus.get(n, 0), -n)):
        count = min(view.documents[document].units, room)
        ids.update(range(document << PLACE_BITS, (document << PLACE_BITS) + count))
        room -= count
    return ids


def _dated(view: IndexView, query: str, today: date) -> dict[int, float]:
    if not (periods := periods_in(query, today)[:4]):
        return {}

    def nearness(day: date) -> float:
        close = (period for period in periods if abs(day.year - (period.year or day.year)) <= 1)
        return max((period.nearness(day) for period in close), default=0)

    return dict(view.written(cache(nearness)))
