"""Telling the owner about spending, once for each thing worth knowing."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from madang.core.delivery import Outgoing
from madang.core.events import Bus, Event, Notice
from madang.core.identity import Destination
from madang.core.runs import Intake, Run
from madang.spending.allowances import DailyAllowance
from madang.spending.exhaustion import note_refusal
from madang.spending.ledger import Balance
from madang.spending.limits import ASSUMED_USD_PER_TOKEN, Limit
from madang.store.records import Records

log = logging.getLogger(__name__)
WARN_AT = 0.8
_KIND = "spending-alert"


@dataclass(frozen=True, slots=True)
class SpendingAlerts:
    """Tells the owner when a cap is near or met."""

    _records: Records
    _intake: Intake
    _bus: Bus
    _owners: Callable[[str], Awaitable[Sequence[Destination]]]
    _logged: dict[str, str] = field(default_factory=dict)

    async def review(self, run: Run, limits: Sequence[Limit], balances: Mapping[str, Balance], day: str) -> None:
        for limit in limits:
            if limit.is_used_up(balances):
                await self.reached(run, limit, balances, day)
            elif limit.spent(balances) >= round(WARN_AT * limit.most, 9) > 0 and not isinstance(limit, DailyAllowance):
                text = f"Spending has passed 80% of {limit.setting}: {limit.standing(balances)}."
                await self._tell(run, f"{limit.topic}:80", f"{limit.period(day)}:{limit.most}", text)

    async def reached(self, run: Run, limit: Limit, balances: Mapping[str, Balance], day: str) -> None:
        text = f"The cap {limit.stopped(balances)} Calls that would pass it are refused."
        if isinstance(limit, DailyAllowance):
            text = (
                f"The daily allowance {limit.stopped(balances)} That work is refused until midnight."
                f" To allow more: `madang config set {limit.setting} {2 * limit.most:.0f}`, or false."
            )
        await self._tell(run, f"{limit.topic}:100", f"{limit.period(day)}:{limit.most}", text)

    async def refused(self, run: Run | None, limit: Limit, balances: Mapping[str, Balance], day: str) -> None:
        await note_refusal(self._records, limit, limit.spent(balances), day)
        if run:
            await self.reached(run, limit, balances, day)

    async def unusual(self, run: Run, text: str, day: str) -> None:
        await self._tell(run, "unusual-day", day, text)

    async def unpriced(self, run: Run, model: str) -> None:
        text = (
            f"{model} has no known price, so it is capped by tokens: by budget.dailyTokens where that is set, otherwise"
            f" at {1 / ASSUMED_USD_PER_TOKEN:,.0f} tokens for each dollar. Give it a `cost` in models.providers."
        )
        await self._tell(run, f"unpriced:{model}", "", text)

    async def _tell(self, run: Run, topic: str, occasion: str, text: str) -> None:
        """An alert that no owner could get stays due."""
        if await self._records.get(_KIND, topic) == {"occasion": occasion}:
            return
        places = await self._owners(run.agent.id)
        at_terminal = run.authority.owner and run.authority.origin == "terminal"
        if not places and run.authority.owner and run.input.destination and run.authority.audience == "owner":
            places = [run.input.destination]
        if self._logged.get(topic) != occasion:
            self._logged[topic] = occasion
            log.warning("%s", text)
        for place in places:
            await self._intake.send(f"budget:{topic}:{occasion}:{place.lane}", place, Outgoing(text, kind="notice"))
        if at_terminal:
            self._bus.publish(Event(run.session, Notice(text), run.id, (run.input.source_id,), run.input.trigger))
        if places or at_terminal:
            await self._records.put(_KIND, topic, {"occasion": occasion})
