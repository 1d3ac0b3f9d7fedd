"""Spending broken down, for `/usage`, `madang usage` and anything that draws it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.spending.allowances import allowances_today
from madang.spending.ledger import SpendingLedger
from madang.spending.limits import configured_caps, day_of, dollars, limits_of
from madang.store.database import Row

BREAKDOWNS = {"agent": "agent", "model": "model", "trigger": "kind", "day": "day"}


async def spending_report(
    config: Config, ledger: SpendingLedger, now: float, days: int = 30, agent: str | None = None
) -> Json:
    """The last `days` days, today included, and how each configured cap and each allowance stands."""
    today = day_of(config, now)
    since = (date.fromisoformat(today) - timedelta(days - 1)).isoformat()
    rows = [row for row in await ledger.rows(since) if agent in (None, row["agent"])]
    limits = limits_of(configured_caps(config, [agent] if agent else config.agent_ids))
    allowances = await allowances_today(config, ledger, today)
    balances = await ledger.balances([limit.cap.scope for limit in (*limits, *allowances)], today)
    return {
        "since": since,
        "until": today,
        "total": _total(rows),
        **{f"by{name.title()}": _grouped(rows, name, column) for name, column in BREAKDOWNS.items()},
        "caps": [limit.to_json(balances) for limit in limits],
        "allowances": [allowance.to_json(balances) for allowance in allowances],
        "unpricedModels": sorted({row["model"] for row in rows if row["unpriced"]}),
    }


def cost_text(total: Json) -> str:
    if not total["unpricedTokens"]:
        return dollars(total["costUsd"])
    return f"{dollars(total['costUsd'])} + unpriced" if total["costUsd"] else "no price"


def as_markdown(report: Json) -> str:
    def line(total: Json) -> str:
        return f"{cost_text(total)}, {total['tokens']:,} tokens, {total['calls']:,} call{'s' * (total['calls'] != 1)}"

    span = report["until"] if report["since"] == report["until"] else f"{report['since']} to {report['until']}"
    blocks = [f"**Spending, {span}:** {line(report['total'])}"]
    for name in BREAKDOWNS:
        if groups := report[f"by{name.title()}"]:
            blocks.append("\n".join([f"By {name}:", *(f"- {group[name]}: {line(group)}" for group in groups)]))
    caps = [f"- {cap['setting']}: {cap['text']}" for cap in report["caps"]]
    blocks.append("\n".join(["Caps:", *caps]) if caps else "No `budget` is set for the gateway or an agent.")
    if allowances := [f"- {each['setting']}: {each['text']}" for each in report["allowances"]]:
        blocks.append("\n".join(["Daily allowances:", *allowances]))
    return "\n\n".join(blocks)


def _grouped(rows: Sequence[Row], name: str, column: str) -> list[Json]:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    totals = [{name: key, **_total(group)} for key, group in groups.items()]
    return totals if name == "day" else sorted(totals, key=lambda total: (-total["costUsd"], -total["tokens"]))


def _total(rows: Sequence[Row]) -> Json:
    columns = {"input": "input", "output": "output", "cacheRead": "cache_read", "cacheWrite": "cache_write"}
    tokens = {name: sum(row[column] for row in rows) for name, column in columns.items()}
    return {
        "calls": sum(row["calls"] for row in rows),
        **tokens,
        "tokens": sum(tokens.values()),
        "costUsd": round(sum(row["usd"] for row in rows), 8),
        "unpricedTokens": sum(row["unpriced"] for row in rows),
    }
