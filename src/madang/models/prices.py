"""What a model's tokens cost."""

import asyncio
import json
import logging
from dataclasses import dataclass, replace

from cachetools import LRUCache

from madang.core.errors import MadangError
from madang.core.messages import Usage
from madang.models.profiles import profile_of
from madang.system.children import child, python_child, python_env

log = logging.getLogger(__name__)

_MAX_CACHED = 256
_LOOKUP_SECONDS = 60
_LIBRARY_NAMES = {"amazon-bedrock": "aws", "google-vertex": "google", "moonshot": "moonshotai", "xai": "x-ai"}


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens. A cache price of None means the input price."""

    input: float = 0
    output: float = 0
    cache_read: float | None = None
    cache_write: float | None = None
    tiers: tuple[tuple[int, "Price"], ...] = ()  # the prices of a call whose prompt is longer than so many tokens

    def of(self, usage: Usage) -> float:
        """The cost of one call."""
        rates = next((price for start, price in reversed(self.tiers) if usage.prompt > start), self)
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        fresh = usage.input * rates.input + usage.output * rates.output
        return (fresh + usage.cache_read * read + usage.cache_write * write) / 1e6


def priced(usage: Usage, price: Price | None) -> Usage:
    """With its cost, unless the provider has given one."""
    return replace(usage, cost_usd=price.of(usage)) if price and usage.cost_usd is None else usage


@dataclass(frozen=True, slots=True)
class Listing:
    """What genai-prices knows of a model."""

    price: Price | None = None
    window: int | None = None


class ListPrices:
    """Looks each model up once. The table is the one installed with genai-prices: nothing goes online."""

    def __init__(self) -> None:
        self._found: LRUCache[tuple[str, str, str], Listing] = LRUCache(_MAX_CACHED)
        self._one_at_a_time = asyncio.Lock()

    async def find(self, provider: str, url: str, model: str) -> Price | None:
        return (await self._listing(provider, url, model)).price

    async def window(self, provider: str, url: str, model: str) -> int | None:
        """The longest prompt that the model is listed to take."""
        listed = (await self._listing(provider, url, model)).window
        return listed and profile_of(model).usable(listed)

    async def _listing(self, provider: str, url: str, model: str) -> Listing:
        key = (_LIBRARY_NAMES.get(provider, provider), url, model)
        if key in self._found:
            return self._found[key]
        async with self._one_at_a_time:
            if key not in self._found:
                try:
                    self._found[key] = await _look_up(*key)
                except (MadangError, TimeoutError) as error:
                    log.warning("No price for %s/%s: %r", provider, model, error)
            return self._found.get(key, Listing())


async def _look_up(provider: str, url: str, model: str) -> Listing:
    argv = python_child("madang.models.price_table", provider, url, model)
    async with asyncio.timeout(_LOOKUP_SECONDS), child(argv, cwd=None, env=python_env()) as process:
        output, errors = await process.communicate()
    if process.returncode:
        raise MadangError(errors.decode(errors="replace")[-300:])
    window, rows = json.loads(output)
    tiers = [(start, Price(sent or 0, made or 0, *cache)) for start, sent, made, *cache in rows]
    return Listing(replace(tiers[0][1], tiers=tuple(tiers[1:])) if tiers else None, window)
