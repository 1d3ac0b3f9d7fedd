"""What all unattended work shares: its destinations and their couriers, and the backends that need no model."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from madang.app.features.rights import guard_of, shell_of
from madang.app.parts import Parts
from madang.config.live import LiveConfig
from madang.config.snapshot import Config
from madang.core.masking import Mask
from madang.core.runs import Outcome, Run
from madang.handlers import command, script
from madang.store import Store
from madang.store.channel_log import ChannelLog
from madang.store.offers import Offers
from madang.triggers.cron.alerts import JobAlerts
from madang.triggers.delivery import notifications, session
from madang.triggers.delivery.destinations import SESSION, WEBHOOK, Chats, Destinations
from madang.triggers.delivery.webhook import WebhookSender
from madang.triggers.refusals import Refusals
from madang.triggers.unattended import DIRECTIVE, HEARTBEAT_OK, concluded

_HEARTBEAT_CHATTER = 300


def destinations_of(parts: Parts) -> Destinations:
    """For `parts.shared`."""
    return Destinations(parts.config, parts.store, cache(_chats), parts.extensions.mask)


def standalone_destinations(config: Config, store: Store) -> Destinations:
    """For a command that runs with no gateway."""
    return Destinations(LiveConfig(config), store, cache(_chats), Mask())


def _chats() -> Chats:
    from madang.channels.outbound.recipients import ChatServices

    return ChatServices()


def install(parts: Parts) -> None:
    extensions = parts.extensions
    shell = parts.shared(shell_of)
    extensions.backends[command.BACKEND] = command.CommandBackend(shell)
    extensions.backends[script.BACKEND] = script.ScriptBackend(parts.config, shell, parts.store.records)
    extensions.backends[session.BACKEND] = session.NoteBackend(parts.store, ChannelLog(parts.store.db, parts.clock))
    extensions.senders[SESSION] = session.SessionSender(parts.runtime)
    extensions.senders[WEBHOOK] = WebhookSender(parts.config, parts.store)
    extensions.senders[notifications.APPRISE] = notifications.AppriseSender(parts.store.records, extensions.mask)
    extensions.outcome_filters.append(_under_contract)

    @asynccontextmanager
    async def masking_urls() -> AsyncIterator[None]:
        await notifications.mask_known(parts.store.records, extensions.mask)
        yield

    @asynccontextmanager
    async def telling_refusals() -> AsyncIterator[None]:
        # The guard's gates are all in place only now, and they keep their order.
        guard = parts.shared(guard_of)
        destinations = parts.shared(destinations_of)
        gates = extensions.tool_gates
        refusals = Refusals(
            clock=parts.clock,
            intake=parts.runtime,
            mask=extensions.mask,
            guard=guard,
            offers=Offers(parts.store.db),
            destinations=destinations,
            alerts=JobAlerts(parts.config, destinations),
        )
        gates[gates.index(guard.check_rights)] = refusals.check_rights
        gates[gates.index(guard.check_approval)] = refusals.check_approval
        yield

    parts.resources += [masking_urls, telling_refusals]


def _under_contract(run: Run, outcome: Outcome) -> Outcome:
    chatter = _HEARTBEAT_CHATTER if HEARTBEAT_OK in run.input.directive else 0
    return concluded(outcome, chatter=chatter) if DIRECTIVE in run.input.directive else outcome
