"""Whether a final text adds anything to what the agent has already sent with the `message` tool."""

import re

from madang.agent.narration import sentences_in

_VERB = r"(?:sent|delivered|posted|notified)\b"
_SENT = re.compile(
    r"(?:all )?(?:done|ok|finished|완료\w*)"
    rf"|(?:done, )?(?:i(?:['’]ve| have)? )?(?:already |just )?{_VERB}.*"
    rf"|(?:the |your )?(?:it|message|report|summary|brief|briefing|reminder|update)(?: has been| was| is)? {_VERB}.*"
    r"|(?:\S+(?<![이가]) ){0,3}(?:보냈|보내 ?드렸|전송|전달|발송|알려 ?드렸)\w*(?: 완료\w*)?"
)
_HAS_NEWS = re.compile(r"[\d:;]|\b(?:but|not|never|no|fail\w*|unable)\b|n['’]t|실패|못|않|지만")
_ACKNOWLEDGEMENT_CHARS = 100
_SHARED_WORDS = 0.8


def only_follows_up(final: str, sent: str) -> bool:
    """True if each sentence repeats what was sent, or says that it was sent. In doubt, it is news."""
    known = set(re.findall(r"\w+", sent.lower()))
    return all(_acknowledges(sentence) or _repeats(sentence, known) for sentence in sentences_in(final))


def _acknowledges(sentence: str) -> bool:
    is_short = len(sentence) <= _ACKNOWLEDGEMENT_CHARS
    return is_short and bool(_SENT.fullmatch(sentence)) and not _HAS_NEWS.search(sentence)


def _repeats(sentence: str, known: set[str]) -> bool:
    words = re.findall(r"\w+", sentence)
    new = [word for word in words if word not in known]
    return len(new) <= len(words) * (1 - _SHARED_WORDS) and not _HAS_NEWS.search(" ".join(new))
