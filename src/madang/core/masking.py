"""Hiding known secrets in text, also when it arrives in pieces."""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from madang.core.codec import dumps

MASKED = "[masked]"
# Anything shorter would also hide ordinary words and numbers: eight characters, or six with a letter and a digit.
_LONG_ENOUGH = re.compile(r".{8}|(?=.*\d)(?=.*[^\W\d]).{6}", re.DOTALL)
_MOST = 10_000
_MOST_OF_A_SOURCE = 24
# What set-up guides put where no secret is needed.
_PLACEHOLDERS = frozenset(
    {"password", "changeme", "postgres", "anything", "placeholder", "not-needed", "lm-studio", "lmstudio", "localhost"}
)
_ONLY_FOR_SECRETS = re.compile(
    r"PASS(WORD|WD|PHRASE|$)|_PWD?$|SECRET|TOKEN(_\w{1,2})?$|CREDENTIAL|AUTHORIZATION"
    r"|(API|PRIVATE|ACCESS|MASTER|ENCRYPTION|SIGNING)[_-]?KEY",
    re.IGNORECASE,
)
_WORD = r"(?:[a-z]{1,15}|[A-Z][a-z]{1,14}(?:[A-Z][a-z]{2,14})?|[a-z]{2,14}[A-Z][a-z]{1,14}|[A-Z]{1,15}|[가-힣]{1,15})"
_PLAIN = re.compile(rf".{{1,7}}|{_WORD}(?:[-_. ]{_WORD}|[-_. ]?\d{{1,4}})?")


def is_maskable(secret: str) -> bool:
    return bool(_LONG_ENOUGH.match(secret)) and secret.lower() not in _PLACEHOLDERS


def is_plain_setting(name: str, value: str) -> bool:
    """A word or two under a name that need not mean a credential, as in `JIRA_PROJECT_KEY=marketing`."""
    return bool(_PLAIN.fullmatch(value)) and not _ONLY_FOR_SECRETS.search(name)


class Mask:
    """A secret stays known once learnt, because a rotated key can still be valid."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._rotating: dict[str, list[str]] = {}
        self._forms: tuple[str, ...] = ()
        self._same_in_json = True

    def learn(self, secrets: Iterable[str]) -> None:
        if new := set(filter(is_maskable, set(secrets) - self._known)):
            self._known = new | (self._known if len(self._known) < _MOST else set())
            self._compile()

    def learn_rotating(self, source: str, secrets: Iterable[str]) -> None:
        """For tokens that are replaced all day long. Only a source's latest are kept, so they crowd out no key."""
        earlier = self._rotating.get(source, [])
        current = list(filter(is_maskable, secrets))
        if not set(current) <= set(earlier):
            self._rotating[source] = list(dict.fromkeys([*current, *earlier]))[:_MOST_OF_A_SOURCE]
            self._compile()

    def _compile(self) -> None:
        secrets = self._known.union(*self._rotating.values())
        self._forms = tuple({form for secret in secrets for form in _forms_of(secret)})
        self._same_in_json = all(form == dumps(form)[1:-1] for form in self._forms)

    def text(self, text: str) -> str:
        pieces = []
        done = 0
        for start, end in self.spans(text):
            pieces += [text[done:start], MASKED]
            done = end
        return "".join(pieces) + text[done:]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where each mask goes, in order. Secrets that overlap share one."""
        merged: list[tuple[int, int]] = []
        for start, end in self._spans(text):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        return merged

    def data(self, value: Any) -> Any:
        """Plain data with every string masked."""
        # One look at it all is quicker, and seldom finds anything.
        if self._same_in_json and not any(map(dumps(value).__contains__, self._forms)):
            return value
        return self._each(value)

    def _each(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self._each(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._each(item) for item in value]
        return value

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)

    def settled(self, text: str) -> int:
        """How much of the text can be masked now, whatever follows it."""
        cut = len(text)
        for form in self._forms:
            start = text.find(form[0], max(0, len(text) - len(form) + 1))
            while 0 <= start < cut and not form.startswith(text[start:]):
                start = text.find(form[0], start + 1)
            if start >= 0:
                cut = min(cut, start)
        for start, end in reversed(self._spans(text)):
            if start < cut < end:
                cut = start
        return cut

    def _spans(self, text: str) -> list[tuple[int, int]]:
        present = (form for form in self._forms if form in text)
        return sorted(found.span() for form in present for found in re.finditer(re.escape(form), text))


class MaskedStream:
    """Holds back only a tail that could be the start of a secret."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = ""

    def feed(self, piece: str) -> str:
        text = self._held + piece
        cut = self._mask.settled(text)
        self._held = text[cut:]
        return self._mask.text(text[:cut])

    def flush(self) -> str:
        text = self._held
        self._held = ""
        return self._mask.text(text)


def _forms_of(secret: str) -> set[str]:
    """The secret as it is, and as it appears in a URL, in JSON and at the start of Base64 text."""
    raw = secret.encode(errors="replace")
    whole_groups = raw[: len(raw) // 3 * 3]  # the last group depends on what follows
    return {secret, quote(raw, safe=""), json.dumps(secret)[1:-1], base64.b64encode(whole_groups).decode()}
