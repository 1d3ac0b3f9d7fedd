"""Recognises text that only says what a model is about to do, in English and Korean. In doubt, it is not that."""

import re

_LONGEST = 400
_SENTENCE_END = re.compile(r"(?<=[.!?…。])\s+|\n+")
_DRESS = " \t*_.!…。:~"

_FILLER = r"(?:ok(?:ay)?|sure|alright|right|great|good|now|first|next|then|so|hmm|네|예|좋아요|그럼|먼저|이제|우선)"
_WAIT = r"(?:(?:just )?(?:one|a) (?:moment|sec)|hold on|hang on|on it|잠[시깐]만?요?(?: 기다려 ?주세요)?)"
_INTENT = r"(?:let me|let['’]s|i['’]ll|i will|i['’]m going to|i am going to|i need to|i should)"
_ADVERBS = r"(?: (?:just|first|now|also|quickly|go|start by))*"
_LOOK = r"(?:(?:double-)?check|look|take a look|have a look|see|search|read|fetch|find|open|run|try|verify|review|get)"
_SAVE = r"(?:save|note|record|log|write|update|add|store|jot|make a note|fix|edit|send)"
_BUSY = r"(?:checking|looking|searching|reading|fetching|running|saving|noting|updating|writing|logging|sending)"
_OBJECT = r"(?:the|your|my|it|that|this|for|at|into|up|now|to|\S+\.\w+)"
_STATES = r"\b(?:is|are|was|were|will|can|would|should|means|but)\b"
_LOOK_KO = r"(?:확인|검색|조회|점검|체크|실행|살펴|찾아|알아|읽어|열어)"
_SAVE_KO = r"(?:저장|기록|메모|수정|업데이트|적어)"
_ENDING_KO = (
    r"(?:[을를]? ?(?:좀 )?해)? ?"
    r"(?:[볼할둘]게요?|놓을게요?|[보하두]겠(?:습니다|어요)|중(?:입니다|이에요)?|하고 있(?:습니다|어요))"
)
# A Korean sentence may state its answer in a first clause, so no word before the verb may end one.
_WORD_KO = r"(?:[^\s,]+(?<![고데며만까니서요다]) |\S+에서 )"
_ANNOUNCES = "|".join(
    (
        _FILLER,
        _WAIT,
        rf"{_INTENT}{_ADVERBS} {_LOOK}(?:ing)?\b(?!.*\bbut\b)[^:;—]*",
        rf"{_INTENT}{_ADVERBS} ask(?: first| for (?:approval|permission))?",
        rf"{_INTENT}{_ADVERBS} {_SAVE}\b(?!.*{_STATES})[^:;,—]*",
        rf"(?:i['’]m )?{_BUSY}(?!.*{_STATES})(?: {_OBJECT}\b[^:;,—]*)?",
        rf"{_WORD_KO}{{0,8}}{_LOOK_KO}{_ENDING_KO}",
        r"(?:한 ?번 |좀 )?(?:볼게요?|보겠습니다)",
        rf"(?!.*\d){_WORD_KO}{{0,3}}{_SAVE_KO}{_ENDING_KO}",
    )
)
_NARRATION = rf"(?:(?:{_FILLER}|{_WAIT}),? ){{0,3}}(?:{_ANNOUNCES})"
# "I'll check every morning" is a promise, and so an answer.
_LATER = r"^(?!let me).*(?:\b(?:tomorrow|tonight|later|every|daily|back|at \d)|내일|매일|매주|나중|다음에|\d시에)"
_NOTHING_TO_TELL = (
    r"(?:there(?: is|['’]s| are) )?(?:nothing(?: \w+){0,4}|no (?:new|urgent|unread|changes?|updates?)(?: \w+){0,3})"
    r"|(?:all|everything)(?: is| looks)? (?:clear|quiet|fine|good|ok|normal)"
    r"|(?:특이 ?사항|이상|특별한|새로운|새|변동|알릴|보고할)[^,]{0,16}없(?:습니다|어요|네요|음)"
)


def is_narration(text: str, *, or_no_news: bool = False) -> bool:
    """With `or_no_news`, a sentence such as "Nothing needs attention" counts too."""

    def says_nothing(sentence: str) -> bool:
        if or_no_news and re.fullmatch(_NOTHING_TO_TELL, sentence):
            return True
        return bool(re.fullmatch(_NARRATION, sentence)) and not re.search(_LATER, sentence)

    return len(text) <= _LONGEST and all(map(says_nothing, sentences_in(text)))


def sentences_in(text: str) -> list[str]:
    """In lower case, and without emphasis or a closing mark."""
    return [bare for sentence in _SENTENCE_END.split(text.lower()) if (bare := sentence.strip(_DRESS))]
