"""Limits how many tokens one address may try."""

import hashlib
import ipaddress
from contextlib import suppress

from cachetools import LRUCache

from madang.core.clock import Clock
from madang.core.codec import storable

MOST_GUESSES = 10
WINDOW_SECONDS = 300
_MOST_ADDRESSES = 4096


def is_beyond_guessing(token: str) -> bool:
    """Such a token needs no lock-out, with which anyone behind the same proxy could shut its holders out."""
    return len(token) >= 32 and len(set(token)) >= 10


class AuthRateLimiter:
    """Only different tokens count, so a client that keeps sending an old one locks nobody out."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._wrong: LRUCache[str, dict[bytes, float]] = LRUCache(_MOST_ADDRESSES)

    def wait(self, address: str | None) -> float:
        """The seconds until this address may try again."""
        recent = self._recent(_network(address)) if self._wrong else {}
        return min(recent.values()) + WINDOW_SECONDS - self._clock.now() if len(recent) >= MOST_GUESSES else 0

    def note_wrong(self, address: str | None, token: str) -> None:
        network = _network(address)
        guess = {hashlib.sha256(storable(token).encode()).digest(): self._clock.now()}
        self._wrong[network] = guess | self._recent(network)

    def _recent(self, network: str) -> dict[bytes, float]:
        since = self._clock.now() - WINDOW_SECONDS
        return {guess: at for guess, at in self._wrong.get(network, {}).items() if at > since}


def _network(address: str | None) -> str:
    """One IPv6 subscriber holds a whole /64."""
    with suppress(ValueError):
        return str(ipaddress.IPv6Network((address, 64), strict=False))
    return address or ""
