"""Where a harness's prose names an agent, and whether it may be forbidding a handoff there.

Words cannot settle what a negation applies to, so any in the sentence counts. Front matter is the exact way.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from madang.personas.documents import Harness

_COMMENT = re.compile(r"<!--.*?(?:-->|$)", re.DOTALL)
# Not within a longer word, a path or a time of day. Korean joins a particle to the name.
_BEFORE = r"(?<![^\W_])(?<![/.-])(?<!\w_)(?<!\d )"
_AFTER = r"(?:(?![^\W_]|/|[._-]\w)|(?=님|씨|에게|한테|께|으로|(?:[이가은는을를와과의로랑]|이랑|하고)\b))"
_MAIN = r"(?<=[`@])main|main(?= agent|[가-힣])"  # alone, it is too common a word
_NEGATION = re.compile(
    r"(?<![a-z])(?:no|not|never|none|nothing|nobody|neither|nor|cannot|dont|without|except|unless|stop|ignore"
    r"|(?:avoid|forbid|prohibit|disallow|refus|refrain|exclud)[a-z]*|ban|banned|barred|blocked|deny|denied"
    r"|off.limits|instead of|rather than|other than|away from|(?:any|every)(?:one|body) but)(?![a-z])|n['\u2019]t"
    r"|않|지[는도]? ?(?:마|말)|말고|말 것|금지|금물|금한|금합|불가|제외|빼고|대신|절대|삼가|삼간|자제|피한다|피하|피할"
    r"|없|아니|아닌|못|(?<![가-힣])안(?:\s|[되된돼됨됩])|ない|ません|禁止|不|勿|~~|[❌🚫⛔]",
    re.IGNORECASE,
)
_POINTS_BACK = re.compile(
    r"\b(?:him|her|(?:to|with|ask|contact|message) (?:them|it)|that agent)\b|그에게|그녀|그쪽|거기"
)
_BLOCK = re.compile(r"\n\s*\n|\n(?=[ \t]*(?:[-*+]\s|\d+[.)]\s|[#|]))")
_HEADING = re.compile(r"^[ \t]*(#+)[ \t].*", re.MULTILINE)
_ITEM = re.compile(r"(?:[-*+]|\d+[.)])\s+|\|")
_SENTENCE_END = re.compile(r"(?<=[.!?。])(?<!\b\w\.\w\.)(?<!etc\.)\s+")


class Sentence(NamedTuple):
    """A sentence that names an agent."""

    text: str
    negated: bool


@lru_cache(maxsize=1024)
def mentions(sentences: tuple[Sentence, ...], name: str) -> tuple[Sentence, ...]:
    name = unicodedata.normalize("NFC", name).strip().lower()
    word = _MAIN if name == "main" else r"\s+".join(map(re.escape, name.split()))
    pattern = re.compile(f"{_BEFORE}(?:{word}){_AFTER}")
    return tuple(each for each in sentences if word and pattern.search(each.text.lower()))


def sentences_of(harness: Harness) -> tuple[Sentence, ...]:
    redirects = (each.redirect for each in harness.boundaries)
    found = [each for text in (harness.body, harness.tone, *harness.owns, *redirects) for each in _sentences(text)]
    topics = (unicodedata.normalize("NFC", topic) for each in harness.boundaries for topic in each.topics)
    return (*found, *(Sentence(topic, True) for topic in topics))


@lru_cache(maxsize=512)
def _sentences(text: str) -> tuple[Sentence, ...]:
    found: list[Sentence] = []
    for block, under_negation in _blocks(unicodedata.normalize("NFC", _COMMENT.sub("", text))):
        for number, sentence in enumerate(_SENTENCE_END.split(block)):
            negated = bool(_NEGATION.search(sentence))
            if negated and found and _POINTS_BACK.search(sentence.lower()):
                found[-1] = Sentence(found[-1].text, True)
            # Under "What you do not do", an item opens with the thing, and may go on to say who does it.
            found.append(Sentence(sentence, negated or (under_negation and number == 0)))
    return tuple(found)


def _blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Each paragraph or list item on one line, and whether a heading or a lead-in above it has a negation."""
    above: dict[int, bool] = {}  # by depth: headings, then a paragraph, then items by their indent
    for raw in _BLOCK.split(_HEADING.sub("\\g<0>\n\n", text)):
        if not (block := " ".join(raw.split())):
            continue
        heading = _HEADING.match(block)
        item = _ITEM.match(block)
        indent = len(raw) - len(raw.lstrip(" \t"))
        depth = min(len(heading[1]), 6) if heading else 8 + indent if item else 7
        above = {level: negated for level, negated in above.items() if level < depth}
        block = block[item.end() :] if item else block
        yield block, any(above.values())
        last = _SENTENCE_END.split(block)[-1]
        above[depth] = bool(_NEGATION.search(last)) and (bool(heading) or not last.endswith("."))
