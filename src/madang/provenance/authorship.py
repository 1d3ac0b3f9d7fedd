"""Whether a text that a model wrote only restates what its requester said.

A model rephrases, so words are compared by stem. One new word can turn a fact round, so a word, an address or a
number that the requester did not give fails the line, as does a change of "not" or "always".
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from madang.provenance.context import ContextMarks
from madang.search.ranking import terms

_LATEST_MESSAGES = 40
_MAX_LINES = 200
_WORD = re.compile(r"[가-힣]+|[^\W_가-힣]+(?:'[a-z]+)?")
_HANGUL = re.compile("[가-힣]")
# An address, a path, a handle or anything with a digit: one other character makes it another thing.
_EXACT = re.compile(r"(?<![a-z0-9])[@#$~/]?[a-z0-9]+(?:[-_.@:/\\?=&%+]+[a-z0-9]+)*")
_IS_EXACT = re.compile(r"[\d@#$~/\\_.:]")
_SPACED_HOUR = re.compile(r"(?<=\d) (?=[ap]m\b)")
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d\b")
_CLAUSE_END = re.compile(
    r"[.!?;,]\s|\n|\s[-\u2013\u2014]\s|\b(?:and|but|because|since|so)\b|(?<=[가-힣])(?:고|지만|는데|니까|므로|줘|봐)\s"
)
_AVOIDING = re.compile(r"\bavoid|제외|피하|피해|피할")  # a model draws this conclusion from an allergy or a dislike
_NEGATION = re.compile(
    r"\b(?:no|not|never|cannot|without|dont|dislikes?|hates?)\b|n't|없|않|아니|아님|싫|금지|말[고것아]"
    r"|(?<![가-힣])(?:못|안(?![가-힣])|안[먹돼되됨해함좋])|지\s?마"
)
_NOT_A_NEGATION = re.compile(r"\b(?:don't|do not|never) forget\b|잊지\s?(?:마|말)")
_STANDING = re.compile(r"\b(?:always|whenever|every|from now on)\b|항상|언제나|앞으로|매번|마다|무조건|반드시")
_PARTICLES = """
에게서 한테서 이라고 에서는 에게는 에서 에게 한테 께서 으로 이랑 부터 까지 라고 이는 이가 에는
으로만 에서만 에게도 에서도 은 는 이 가 을 를 의 에 도 와 과 로 랑 만
"""
_ENDINGS = """
합니다 입니다 습니다 했어요 이에요 한다 했다 해요 했어 하고 하는 하며 이다 이야 예요 어요 아요 는다
으므로 으니까 거든 함 해 임 음 다 야 요 어 아 고
"""
_SUFFIX = re.compile(rf"(?<=.)(?:{'|'.join((_PARTICLES + _ENDINGS).split())})$")
# What a note adds around a fact. None of these can name a party or an act.
_FRAMING_WORDS = """
user owner family note remember fact important said says mentioned name named called never always severe severely noted
cannot can't don't doesn't isn't avoid currently now years old
사용자 가족 유저 주인 주인님 오너 본인 님 메모 기억 참고 중요 주의 필요
있 있다 없 않 안 못 함 것 수 때 이름 현재 및 나 내 제 저 우리 가지
항상 제외
"""
# Not the search's stop words, among which "was", "over" and "until" change a fact.
_SMALL_WORDS = """
a an the is are am be has have does do to of in on at for with and about from as by that this these it its s
i i'm me my we our you your he his him she her they their them no not please
"""
_LIKING = re.compile(r"(?:dis)?lik(?:e[sd]?|ing)|loves?|hates?|prefer\w*|favou?rites?|(?:좋아|싫어|선호).*")
_KOREAN_FORMS = {
    "산다": "살",
    "삶": "살",
    "삽니다": "살",
    "사는": "살",
    "거주": "살",
    "딸아이": "딸",
    "따님": "딸",
    "알러지": "알레르기",
}


def in_own_words(text: str, context: ContextMarks) -> bool:
    """Whether every line restates one of the requester's messages, and adds nothing to it.

    True if the context holds no outside text. Messages can be long, so call it off the event loop.
    """
    return not foreign_lines(text.splitlines(), context)


def foreign_lines(lines: Iterable[str], context: ContextMarks) -> list[str]:
    """Those of the lines that `in_own_words` would not pass."""
    if not context.sources:
        return []
    said = [_Said(message) for message in context.own_words[-_LATEST_MESSAGES:]]
    name = _stems(_plain(context.name))
    return [
        line
        for n, line in enumerate(lines)
        if any(map(str.isalnum, line))
        and (n >= _MAX_LINES or not any(message.supports(_plain(line), name) for message in said))
    ]


def corrects(old: str, new: str, context: ContextMarks) -> bool:
    """Whether `new` may take the place of the line `old`: it keeps the subject and all but numbers and one word.

    That word must give way to another, and not be one that the requester used, as they may have just confirmed it.
    """
    old = _plain(old)
    new = _plain(new)
    before = _stems(old) - _framing()
    after = _stems(new) - _framing()
    lost = {word for word in before if not (_among(word, after) or any(map(str.isdigit, word)))}
    if not before or _is_negated(old) != _is_negated(new):
        return False
    if not lost:
        return any(_among(word, after) for word in before)
    subject = next(filter(None, (_stems(word) - _framing() for word in _WORD.findall(old))))
    needed = subject | _stems(_plain("\n".join(context.own_words[-_LATEST_MESSAGES:])))
    return len(lost) == 1 and not _among(lost.pop(), needed) and not all(_among(word, before) for word in after)


class _Said:
    """One of the requester's messages."""

    def __init__(self, text: str) -> None:
        self._text = _plain(text)
        self._stems = _stems(self._text)
        self._exact = _exact(self._text)
        self._clauses = [(_stems(clause), _is_negated(clause)) for clause in _CLAUSE_END.split(self._text)]

    def supports(self, line: str, name: set[str]) -> bool:
        line = _DATE.sub(lambda date: date[0] if date[0] in self._text else "", line)  # models date their notes
        if not _exact(line) <= self._exact or (_STANDING.search(line) and not _STANDING.search(self._text)):
            return False
        words = _stems(line) - _framing() - name
        if not words or not all(_among(word, self._stems) for word in words):
            return False
        return all(map(self._agrees, _CLAUSE_END.split(line)))

    def _agrees(self, clause: str) -> bool:
        """Whether a clause of the message that is most like this one is negated as this one is."""
        words = _stems(clause) - _framing()
        shared = [(sum(_among(word, stems) for word in words), negated) for stems, negated in self._clauses]
        most = max(count for count, _ in shared)
        if _AVOIDING.search(clause) and not _NEGATION.search(clause):
            return True
        return (most, _is_negated(clause)) in shared if most else not _is_negated(clause)


def _plain(text: str) -> str:
    return _SPACED_HOUR.sub("", unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def _exact(text: str) -> set[str]:
    return {token for token in _EXACT.findall(text) if _IS_EXACT.search(token)}


def _is_negated(clause: str) -> bool:
    return bool(_NEGATION.search(_NOT_A_NEGATION.sub("", clause)) or _AVOIDING.search(clause))


def _stems(text: str) -> set[str]:
    stems = set()
    for word in set(_WORD.findall(text)):
        if _LIKING.fullmatch(word):  # which way it goes is compared as a negation
            stems.add("like")
        elif _HANGUL.match(word):
            stem = _SUFFIX.sub("", word)
            stems.add(_KOREAN_FORMS.get(word) or _KOREAN_FORMS.get(stem, stem))
        else:
            stems.update(terms(word.removesuffix("'s")) or [word.removesuffix("'s")])
    return stems


@cache
def _framing() -> set[str]:
    return _stems(_FRAMING_WORDS + _SMALL_WORDS) | set("은는이가을를의에")


def _among(word: str, stems: set[str]) -> bool:
    if word in stems:
        return True
    if _HANGUL.match(word):  # endings vary, and so does the spacing of compounds
        if {_SUFFIX.sub("", word), word.removesuffix("지")} & stems or any(_SUFFIX.sub("", it) == word for it in stems):
            return True
        rest = word
        for stem in sorted((stem for stem in stems if len(stem) > 1 and stem in word), key=len, reverse=True):
            rest = rest.replace(stem, "")
        longer = (stem for stem in stems if len(stem) >= len(word))  # one more syllable can undo a word: 무알레르기
        is_compound = not _SUFFIX.sub("", f" {rest}").strip()
        return len(word) > 1 and (is_compound or any(word in it or _same_root(word, it, 2, 1) for it in longer))
    return any(_same_root(word, stem, 5, 2) for stem in stems)  # allergy and allergic have different stems


def _same_root(word: str, other: str, least: int, spare: int) -> bool:
    length = max(least, len(word) - spare)
    return len(word) >= length and other.startswith(word[:length])
