"""Finds the agents that a harness's text names. That grants nothing: the doctor uses it to suggest a `handoff` key."""

import re
import unicodedata

from madang.core.identity import Agent

_COMMENT = re.compile(r"<!--.*?(?:-->|$)", re.DOTALL)
# Not within a longer word, a path or a time of day. Korean joins a particle to the name.
_BEFORE = r"(?<![^\W_])(?<![/.-])(?<!\w_)(?<!\d )"
_AFTER = r"(?:(?![^\W_]|/|[._-]\w)|(?=님|씨|에게|한테|께|으로|(?:[이가은는을를와과의로랑]|이랑|하고)\b))"
_MAIN = r"(?<=[`@])main|main(?= agent|[가-힣])"  # alone, it is too common a word


def names_agent(text: str, agent: Agent) -> bool:
    """Whether the text uses the agent's id or its name."""
    names = {_folded(agent.id), _folded(agent.name)} - {""}
    words = (_MAIN if name == "main" else r"\s+".join(map(re.escape, name.split())) for name in names)
    return bool(re.search(f"{_BEFORE}(?:{'|'.join(words)}){_AFTER}", _folded(_COMMENT.sub("", text))))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().lower()
