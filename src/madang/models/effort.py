"""The thinking level to ask for when a model refuses the one that was chosen."""

import re

from madang.core.models import ThinkingLevel
from madang.models.failures import ProviderError

_LEVELS: tuple[ThinkingLevel, ...] = ("minimal", "low", "medium", "high", "xhigh", "max")
_SENT_AS: dict[ThinkingLevel, ThinkingLevel] = {"adaptive": "medium", "ultra": "max"}


def nearest_level(error: ProviderError, refused: ThinkingLevel) -> ThinkingLevel | None:
    """The nearest of the levels that the refusal lists. If it lists none, the top two step down."""
    sent = _SENT_AS.get(refused, refused)
    if error.kind != "request" or sent not in _LEVELS or not re.search("effort|reasoning", error.body.text, re.I):
        return None
    named = [level for level in _LEVELS if re.search(rf"\b{level}\b", error.body.reason, re.ASCII)]
    place = _LEVELS.index(sent)
    if listed := [level for level in named if level != sent]:
        return min(listed, key=lambda level: abs(_LEVELS.index(level) - place))
    return _LEVELS[place - 1] if named and sent in ("xhigh", "max") else None
