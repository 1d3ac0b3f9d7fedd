"""Telling someone that a job fails, has recovered, or could not deliver."""

import logging
from typing import TYPE_CHECKING

from madang.config.live import LiveConfig
from madang.config.schema.automation import FailureAlert
from madang.core.delivery import Outgoing
from madang.core.errors import MadangError
from madang.core.identity import OWNER_AUDIENCE, Destination, SessionKey
from madang.triggers.delivery.destinations import WEBHOOK, Destinations, in_session

if TYPE_CHECKING:
    from madang.triggers.cron.job import Job

log = logging.getLogger(__name__)
Message = tuple[str, Destination, Outgoing]


async def named_place(destinations: Destinations, agent: str, alert: FailureAlert) -> Destination | None:
    if not (alert.to or alert.channel):
        return None
    channel = WEBHOOK if alert.mode == "webhook" else alert.channel
    return (await destinations.named(agent, channel, alert.to, alert.account_id)).destination


class JobAlerts:
    """Words and addresses the alerts about jobs."""

    def __init__(self, config: LiveConfig, destinations: Destinations) -> None:
        self._config = config
        self._destinations = destinations

    def masked(self, text: str) -> str:
        return self._destinations.mask.text(text)

    def policy(self, job: "Job | None") -> FailureAlert:
        """The job's own keys over those of `cron.failureAlert`."""
        shared = self._config.current.cron.failure_alert
        own = job.spec.failure_alert if job else None
        if own is False or (shared is False and not own):
            return FailureAlert(enabled=False)
        given = own.model_dump(exclude_unset=True) if own else {}
        return (shared or FailureAlert()).model_copy(update=given)

    async def message(
        self, job: "Job | None", agent: str, key: str, text: str, avoid: Destination | None = None
    ) -> tuple[Message, ...]:
        """For the first place that can be reached; none if alerts are switched off."""
        log.info("%s", self.masked(text))
        if not self.policy(job).enabled:
            return ()
        return ((f"alert:{key}", await self.place(job, agent, avoid), Outgoing(self.masked(text), kind="notice")),)

    async def place(self, job: "Job | None", agent: str, avoid: Destination | None = None) -> Destination:
        config = self._config.current
        destinations = self._destinations
        agent = agent if agent in config.agent_ids else config.fallback_agent_id
        places = [job.plan.alerts if job else None, await self.shared_place(agent)]
        # An error can quote what the job read, so it goes back to its chat only if that may read the result.
        if (
            job
            and (chat := job.plan.chat)
            and chat.audience_now(config) in (OWNER_AUDIENCE, job.plan.recipient.audience)
        ):
            places.append(chat.destination)
        places += [owner.destination for owner in destinations.owners(agent)]
        usable = (place for place in places if place and place != avoid and not destinations.problem(place))
        place = next(usable, None) or in_session(SessionKey(agent, "main")).destination
        assert place
        return place

    async def shared_place(self, agent: str) -> Destination | None:
        try:
            return await named_place(self._destinations, agent, self.policy(None))
        except MadangError as error:
            log.error("cron.failureAlert cannot be used, so the alert goes elsewhere. %s", error)
            return None
