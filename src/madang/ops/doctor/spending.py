"""Finds a household whose recent days would have met a default allowance."""

from collections import defaultdict
from collections.abc import Mapping

from madang.config.snapshot import Config
from madang.findings import Finding
from madang.spending.allowances import OUTSIDE, UNATTENDED, allowance_scopes, allowances_of, is_default
from madang.spending.ledger import Amount, SpendingLedger
from madang.spending.limits import day_of
from madang.spending.run_usage import recent_usage
from madang.spending.unusual import RECENT_DAYS, first_recent_day
from madang.store import Store

Days = Mapping[tuple[str, str], Amount]  # by scope and day


async def check_allowances(config: Config, store: Store, now: float) -> list[Finding]:
    worst: dict[str, tuple[float, float, str]] = {}
    for days in (await _by_sender(config, store, now), await _by_trigger(config, store, now)):
        for (scope, day), amount in days.items():
            for limit in allowances_of(config, [scope]):
                if is_default(config, limit.name) and (used := limit.measure(amount)) >= limit.most:
                    worst[limit.setting] = max(worst.get(limit.setting, (0, 0, "")), (used, limit.most, day))
    return [
        Finding(
            "spending.allowance",
            "warning",
            f"The work under {setting} came to {used:,.0f} tokens on {day}. By default it stops at {most:,.0f} a day.",
            f"If that day was ordinary, run `madang config set {setting} {round(2 * used, -6):.0f}`, or set it to"
            f" false. To keep the limit and end this warning, set it to {most:.0f}.",
        )
        for setting, (used, most, day) in worst.items()
    ]


async def _by_sender(config: Config, store: Store, now: float) -> Days:
    days: dict[tuple[str, str], Amount] = defaultdict(Amount)
    async for started_at, input, usage in recent_usage(store.db, now - RECENT_DAYS * 86400):
        if usage.cost_usd != 0:
            for scope in allowance_scopes(config, input.authority, input.options.caps):
                days[scope, day_of(config, started_at)] += Amount.of(usage)
    return days


async def _by_trigger(config: Config, store: Store, now: float) -> Days:
    """The runs of heartbeats and jobs are soon deleted, but the ledger keeps their sums."""
    scopes = {"cron": UNATTENDED, "dream": UNATTENDED, "heartbeat": UNATTENDED, "hook": OUTSIDE, "mail": OUTSIDE}
    days: dict[tuple[str, str], Amount] = defaultdict(Amount)
    for row in await SpendingLedger(store.db).rows(first_recent_day(day_of(config, now))):
        scope = scopes.get(row["kind"])
        if scope and (row["usd"] or row["unpriced"]) and not _has_own_budget(config, row["kind"], row["agent"]):
            tokens = row["input"] + row["output"] + row["cache_read"] + row["cache_write"]
            days[scope, row["day"]] += Amount(tokens=tokens, cached=row["cache_read"])
    return days


def _has_own_budget(config: Config, trigger: str, agent: str) -> bool:
    if trigger == "heartbeat":
        return agent in config.agent_ids and bool(config.settings(agent).heartbeat.budget.caps(trigger))
    return trigger in ("hook", "mail") and bool(config.hooks.budget.caps(trigger))
