"""A process among several: gateways take messages in and send replies, and workers run the turns."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

from madang.app.deployment import LeaderServices, Options, Role
from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.errors import StorageError
from madang.core.events import Event, Notice, Nudged
from madang.runtime.cluster import roster
from madang.runtime.cluster.bus import PostgresBus
from madang.runtime.cluster.jobs import JobDispatcher, install_schema
from madang.runtime.cluster.lead import lead_when_free
from madang.runtime.cluster.worker import Worker
from madang.runtime.drain import Drainer
from madang.runtime.services import Services
from madang.store import Store
from madang.store.postgres import Postgres
from madang.system.tasks import Background
from madang.web.relay import relay_webhook
from madang.web.server import Webhook

log = logging.getLogger(__name__)
_WATCH_SECONDS = 3


class ClusterDeployment:
    """Runs this process as a gateway or a worker of a cluster."""

    def __init__(self, role: Role, url: str, store: Store, clock: Clock, options: Options) -> None:
        assert isinstance(store.db, Postgres)
        self._role = role
        self._url = url
        self._store = store
        self._conninfo = store.db.conninfo
        self._options = options
        self.bus = PostgresBus(self._conninfo, live=role != "worker")
        self.dispatcher = JobDispatcher(store.db, clock)

    def relay(self) -> Webhook:
        return partial(relay_webhook, self._other_leader)

    @asynccontextmanager
    async def running(
        self, services: Services, leader_services: LeaderServices, drain_seconds: float
    ) -> AsyncIterator[None]:
        await install_schema(self._store.db)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.bus.running())
            await stack.enter_async_context(self.dispatcher.running())
            tasks = await stack.enter_async_context(Background())
            if self._role == "gateway":
                announce = partial(self._announce, services.config)
                tasks.start(lead_when_free(self._conninfo, leader_services, announce), "leading")
            # A command that finds no worker runs its turns itself, as it does without a cluster.
            if self._role == "worker" or (
                self._role == "embedded" and not await self._store.db.transact(roster.workers)
            ):
                await self._work(stack, services, drain_seconds)
            else:
                tasks.start(self._watch_workers(services.config), "watching workers")
            yield

    async def _work(self, stack: AsyncExitStack, services: Services, drain_seconds: float) -> None:
        slots = self._options.slots or services.config.current.agents.defaults.max_concurrent
        worker = Worker(services, self._conninfo, self.dispatcher, self._options.agents, slots)

        def look_again() -> None:  # a /stop may have been among the missed events
            for session in worker.sessions.values():
                self.bus.publish_here(Event(session, Nudged()))

        self.bus.on_gap = look_again
        await stack.enter_async_context(worker.running(Drainer(services, self.dispatcher.wake).advance, drain_seconds))

    async def _announce(self, config: LiveConfig, backend: int) -> None:
        url = self._options.advertise or self._url
        if not self._options.advertise and config.current.gateway.bind in ("lan", "0.0.0.0"):
            sql = "SELECT host(inet_client_addr()) AS address"  # as the database's network knows this machine
            if address := (await self._store.db.transact(lambda tx: tx.rows(sql)))[0]["address"]:
                url = f"http://{f'[{address}]' if ':' in address else address}:{urlsplit(url).port}"
        said = {"host": socket.gethostname(), "pid": os.getpid(), "url": url, "backend": backend}
        await self._store.records.put(*roster.LEAD, said)

    async def _other_leader(self) -> str | None:
        """The leading gateway's URL, or None if this is it."""
        lead = await self._store.db.transact(roster.leader)
        if not lead:
            raise StorageError("No gateway is leading at the moment, so nothing was accepted. Send it again shortly.")
        return None if (lead["host"], lead["pid"]) == (socket.gethostname(), os.getpid()) else str(lead["url"])

    async def _watch_workers(self, config: LiveConfig) -> None:
        """Says, in the log and to whoever is waiting, when an agent has no worker."""
        logged = set[str]()
        told = set[str]()
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(StorageError):
                alive = await self._store.db.transact(roster.workers)
                pins = await self._store.records.all(roster.PINS)
                agents = config.current.agent_ids
                unserved = {agent: why for agent in agents if (why := roster.unserved(agent, alive, pins.get(agent)))}
                for agent in unserved.keys() - logged:
                    log.warning("%s", unserved[agent])
                logged = set(unserved)
                waiting = await self._store.db.transact(partial(roster.waiting, agents=list(unserved)))
                for source_id in waiting.keys() - told:
                    session = waiting[source_id]
                    self.bus.publish_here(Event(session, Notice(unserved[session.agent]), inputs=(source_id,)))
                told = set(waiting)
