"""Keyword ranking for any script: text to terms, and BM25 over them. Memory, skills and tool search share it."""

import heapq
import math
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Generic, TypeVar

from madang.search.english import BASE_FORMS, STOP_WORDS

K = TypeVar("K")

_HANGUL = "\uac00-\ud7a3"
# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
)
_MARKS = "\u0900-\u0963\u0966-\u0dff"  # Indic vowel signs are part of a word, though not of \w
_TOKEN = re.compile(rf"([{_HANGUL}]+)|([{_UNSPACED}]+)|((?:[^\W_{_HANGUL}{_UNSPACED}]|[{_MARKS}])+(?:'[a-z]+)?)")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_HAN_FROM = "\u3400"
_MAX_WORD = 64
_stemmers = threading.local()  # a stemmer keeps state, so each thread has its own


def terms(text: str, *, keep_stop_words: bool = False) -> list[str]:
    """English words become stems. Korean, Japanese and Chinese become character pairs, which needs no dictionary."""
    found: list[str] = []
    for hangul, unspaced, word in _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'")):
        if word:
            if keep_stop_words or not _is_stop_word(word):
                word = word[:_MAX_WORD]
                # A number or an id has no suffix to lose, and would only crowd the cache.
                found.append(word if word.isascii() and word[-1].isdigit() else _stem(word))
            continue
        run = hangul or unspaced
        found += (run[at : at + 2] for at in range(len(run) - 1))
        # A Korean word starts with its stem, and one Han character can be a whole word.
        found += run[0] if hangul or len(run) == 1 else (char for char in run if char >= _HAN_FROM)
    return found


def _is_stop_word(word: str) -> bool:
    return word.partition("'")[0] in STOP_WORDS or word.endswith("n't")


@lru_cache(maxsize=16384)  # a stem takes 30 µs to work out
def _stem(word: str) -> str:
    if not hasattr(_stemmers, "english"):
        import snowballstemmer

        _stemmers.english = snowballstemmer.stemmer("english")
    word = word.partition("'")[0]
    if not word.isascii():
        word = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))
    return str(_stemmers.english.stemWord(BASE_FORMS.get(word, word)))


def rarity(holding: int, total: int) -> float:
    """BM25's inverse document frequency, in the form that is never negative."""
    return math.log(1 + (max(total - holding, 0) + 0.5) / (holding + 0.5))


def saturation(count: float, relative_length: float, k1: float = 1.2, b: float = 0.75) -> float:
    """BM25's worth of `count` occurrences in a document of that length, where the average is 1."""
    return count * (k1 + 1) / (count + k1 * (1 - b + b * relative_length))


class Ranker(Generic[K]):
    """BM25 over documents held in memory. Build it once for a set of documents; a query is then cheap.

    To make a field count more, such as a name, repeat it in the text. With a higher `k1`, repeats go on counting.
    """

    def __init__(self, documents: Iterable[tuple[K, str]], k1: float = 1.2) -> None:
        counted = [(key, Counter(terms(text))) for key, text in documents]
        average = sum(counts.total() for _, counts in counted) / max(len(counted), 1) or 1
        self._keys = [key for key, _ in counted]
        self._postings: dict[str, dict[int, float]] = {}
        for number, (_, counts) in enumerate(counted):
            length = counts.total() / average
            for term, count in counts.items():
                self._postings.setdefault(term, {})[number] = saturation(count, length, k1)

    def rank(self, query: str, limit: int = 10) -> list[tuple[K, float]]:
        """The best documents that share a term with the query, with their scores. Ties keep the given order."""
        scores: dict[int, float] = {}
        for term in dict.fromkeys(terms(query)):
            postings = self._postings.get(term, {})
            weight = rarity(len(postings), len(self._keys))
            for number, worth in postings.items():
                scores[number] = scores.get(number, 0) + weight * worth
        best = heapq.nsmallest(limit, scores, key=lambda number: (-scores[number], number))
        return [(self._keys[number], scores[number]) for number in best]
