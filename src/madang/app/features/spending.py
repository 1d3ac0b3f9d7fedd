"""Spending caps, the ledger behind them, and `/usage`."""

from functools import partial

from madang.app.features.cron import alerts_of
from madang.app.features.rights import owner_chats
from madang.app.parts import Parts
from madang.core.commands import ChatCommand
from madang.core.errors import MadangError
from madang.core.identity import Destination
from madang.core.runs import Input
from madang.spending.alerts import SpendingAlerts
from madang.spending.ledger import SpendingLedger
from madang.spending.limits import configured_caps, day_of, limits_of
from madang.spending.meter import SpendingMeter
from madang.spending.report import as_markdown, spending_report

_SPANS = {"": 7, "cost": 7, "today": 1, "week": 7, "month": 30}


async def _told(parts: Parts, agent: str) -> list[Destination]:
    """The owners, and the place that `cron.failureAlert` names for alerts."""
    places = [*await owner_chats(parts, agent), await parts.shared(alerts_of).shared_place(agent)]
    return list(dict.fromkeys(filter(None, places)))


def meter_of(parts: Parts) -> SpendingMeter:
    """For `parts.shared`."""
    alerts = SpendingAlerts(parts.store.records, parts.runtime, parts.bus, partial(_told, parts))
    return SpendingMeter(parts.config, SpendingLedger(parts.store.db), parts.clock, parts.models.price, alerts)


def install(parts: Parts) -> None:
    config = parts.config
    clock = parts.clock
    ledger = SpendingLedger(parts.store.db)

    async def usage(_: Input, text: str) -> str:
        days = int(text) if text.isdecimal() and len(text) < 4 else _SPANS.get(text.lower())
        if not days:
            raise MadangError("Write /usage, /usage today, or /usage with a number of days up to 999.")
        return as_markdown(await spending_report(config.current, ledger, clock.now(), days))

    async def status(input: Input) -> list[str]:
        limits = limits_of(configured_caps(config.current, [input.session.agent]))
        if not limits or not input.authority.owner:
            return []
        balances = await ledger.balances([limit.cap.scope for limit in limits], day_of(config.current, clock.now()))
        return [f"Budget: {limit.standing(balances)} ({limit.setting})" for limit in limits]

    parts.extensions.meters.append(parts.shared(meter_of))
    parts.extensions.status_lines.append(status)
    parts.extensions.commands.append(
        ChatCommand("usage", "Show spending by agent, model, trigger and day", usage, owner_only=True)
    )
