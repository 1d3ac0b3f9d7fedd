"""Run as a child: prints one model's listing in genai-prices, whose bundled table would cost the gateway 12 MB."""

import json
import re
import sys
from contextlib import suppress
from typing import Any

from genai_prices import Usage, calc_price

_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Input and output, where genai-prices has no row. Solar Pro 3's agree with its row for OpenRouter.
_UNLISTED = {("upstage", r"solar-pro[23](-\d+)?"): (0.15, 0.6), ("upstage", r"solar-mini(-\d+)?"): (0.15, 0.15)}


def _find(provider: str, url: str, model: str) -> Any:
    nothing = Usage(input_tokens=0)
    with suppress(LookupError):
        return calc_price(nothing, model, provider_id=provider)
    with suppress(LookupError):
        return calc_price(nothing, model, provider_api_url=url)
    # OpenRouter passes on the maker's price, and its own rows lag behind.
    maker, _, name = model.partition("/")
    return _find(maker, "", name) if provider == "openrouter" and name and ":" not in name else None


def _rate(price: Any, prompt_tokens: int) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float([price.base, *(tier.price for tier in price.tiers if tier.start <= prompt_tokens)][-1])


def listing(provider: str, url: str, model: str) -> tuple[int | None, list[list[float | None]]]:
    """The window, and [prompt tokens above which it holds, input, output, cache read, cache write] for each tier."""
    if (found := _find(provider, url, model)) is None:
        unlisted = (row for (owner, name), row in _UNLISTED.items() if owner == provider and re.fullmatch(name, model))
        return None, [[0, *row] for row in unlisted]
    prices = [vars(found.model_price).get(name) for name in _FIELDS]
    starts = sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))})
    return found.model.context_window, [[start, *(_rate(price, start) for price in prices)] for start in starts]


if __name__ == "__main__":
    print(json.dumps(listing(*sys.argv[1:])))
