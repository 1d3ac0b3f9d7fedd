"""A config never changes, so what follows from it alone is worked out once."""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from madang.config.snapshot import Config

P = ParamSpec("P")
T = TypeVar("T")
_KEPT = 256


def per_config(work: Callable[Concatenate[Config, P], T]) -> Callable[Concatenate[Config, P], T]:
    """Remembers results for the latest config. Callers with equal arguments share one object."""
    latest: tuple[Config, Callable[..., T]] | None = None

    @wraps(work)
    def remembered(config: Config, /, *args: Any, **named: Any) -> T:
        nonlocal latest
        # A cache for each config: a thread that is still at work on the old one cannot leave its answer in the new.
        if (known := latest) is None or known[0] is not config:
            known = latest = config, lru_cache(_KEPT)(partial(work, config))
        return known[1](*args, **named)

    return remembered
