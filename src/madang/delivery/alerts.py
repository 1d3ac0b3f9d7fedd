"""Where the owner is told that unattended work has failed."""

import logging

from madang.config.live import LiveConfig
from madang.config.schema.automation import FailureAlert
from madang.core.errors import MadangError
from madang.core.identity import Destination
from madang.delivery.destinations import SESSION, WEBHOOK, Destinations

log = logging.getLogger(__name__)


async def named_place(destinations: Destinations, agent: str, alert: FailureAlert) -> Destination | None:
    if not (alert.to or alert.channel):
        return None
    channel = WEBHOOK if alert.mode == "webhook" else alert.channel
    return (await destinations.named(agent, channel, alert.to, alert.account_id)).destination


class Alerts:
    """Addresses and masks the alerts about jobs, webhooks, mail and flows."""

    def __init__(self, config: LiveConfig, destinations: Destinations) -> None:
        self._config = config
        self._destinations = destinations

    def masked(self, text: str) -> str:
        return self._destinations.mask.text(text)

    async def destination(
        self,
        agent: str,
        *,
        preferred: Destination | None = None,
        chat: Destination | None = None,
        avoid: Destination | None = None,
    ) -> Destination:
        """The first that can be reached of `preferred`, `cron.failureAlert`, `chat`, the owners and the session."""
        config = self._config.current
        agent = agent if agent in config.agent_ids else config.fallback_agent_id
        places = [preferred, await self.shared_place(agent), chat]
        places += [owner.destination for owner in self._destinations.owners(agent)]
        usable = (place for place in places if place and place != avoid and not self._destinations.problem(place))
        return next(usable, Destination(SESSION, agent, "main"))

    async def shared_place(self, agent: str) -> Destination | None:
        alert = self._config.current.cron.failure_alert
        try:
            return await named_place(self._destinations, agent, alert) if alert else None
        except MadangError as error:
            log.error("cron.failureAlert cannot be used, so the alert goes elsewhere. %s", error)
            return None
