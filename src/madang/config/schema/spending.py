"""Keys for spending caps."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from madang.config.schema.base import ConfigSection
from madang.core.runs import Cap


class Budget(ConfigSection):
    """Caps on spending."""

    daily_usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    """US dollars a day. Days begin at midnight in the default agent's time zone."""
    monthly_usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    """US dollars a calendar month."""
    daily_tokens: int | None = Field(None, ge=0)
    """Tokens a day, read and written, cached ones included."""

    def caps(self, scope: str) -> tuple[Cap, ...]:
        """The budget as `RunOptions.caps`: empty when it limits nothing."""
        limits = (self.daily_usd, self.monthly_usd, self.daily_tokens)
        return (Cap(scope, *limits),) if any(limit is not None for limit in limits) else ()


def _tokens_or_off(value: object) -> object:
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    if value is False or (type(value) is int and value > 0) or (type(value) is float and value >= 1):
        return value
    raise ValueError("write a number of tokens above 0, such as 5000000, or false for no limit")


DailyTokens = Annotated[Literal[False] | int, BeforeValidator(_tokens_or_off)]


class Allowances(ConfigSection):
    """Tokens a day for work that no owner is watching. Free models do not count, and cached tokens only in part."""

    guest: DailyTokens = 3_000_000
    """For each person who is no owner, with their jobs and sub-agents. `false` is no limit."""
    all_guests: DailyTokens = 20_000_000
    """For all guests together."""
    outside: DailyTokens = 10_000_000
    """For all runs from webhooks and mail together."""
    unattended: DailyTokens = 50_000_000
    """For the owners' heartbeats, jobs and flows together, with their sub-agents."""


class UnusualDay(ConfigSection):
    """When a day's spending is worth a message to the owner."""

    factor: float = Field(2, ge=1, allow_inf_nan=False)
    """A day is unusual at this many times the busiest of the 14 before it."""
    min_usd: float = Field(10, ge=0, allow_inf_nan=False)
    """No day under this many US dollars is unusual."""
    min_tokens: int = Field(5_000_000, ge=0)
    """The same in tokens, for models with no price."""


class Spending(ConfigSection):
    """What guards spending when no budget is written."""

    allowances: Allowances = Field(default_factory=Allowances)
    unusual_day: UnusualDay | Literal[False] = Field(default_factory=UnusualDay)
    """The owner is told of a day that costs far more than usual. `false` turns that off."""
