"""Where turns run, and who holds what must exist once: all in this process, or spread over a cluster."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.events import Bus
from madang.core.runs import Dispatcher
from madang.runtime.bus import LocalBus
from madang.runtime.dispatcher import LocalDispatcher
from madang.runtime.drain import Drainer
from madang.runtime.services import Services
from madang.web.server import Webhook

DRAIN_SECONDS = 20
# `embedded` is a command that runs its own turns because no gateway is up.
Role = Literal["gateway", "worker", "embedded"]
LeaderServices = Callable[[], AbstractAsyncContextManager[Any]]


@dataclass(frozen=True, slots=True)
class Options:
    """What the command line says about this one process. The config is the same for all of them."""

    port: int | None = None
    advertise: str | None = None  # the URL at which other gateways reach this one
    agents: tuple[str, ...] = ()
    slots: int | None = None


class Deployment(Protocol):
    """Where turns run, and which process runs the services that must exist once."""

    @property
    def bus(self) -> Bus: ...

    @property
    def dispatcher(self) -> Dispatcher: ...

    def relay(self) -> Webhook | None:
        """What passes a webhook on to the gateway that leads."""

    def running(
        self, services: Services, leader_services: LeaderServices, drain_seconds: float
    ) -> AbstractAsyncContextManager[None]: ...


class SingleProcess:
    """Runs turns and services in this one process."""

    def __init__(self, role: Role, config: LiveConfig, clock: Clock) -> None:
        self._role = role
        self.bus = LocalBus()
        self.dispatcher = LocalDispatcher(lambda: config.current.agents.defaults.max_concurrent, clock)

    def relay(self) -> None:
        return None

    @asynccontextmanager
    async def running(
        self, services: Services, leader_services: LeaderServices, drain_seconds: float
    ) -> AsyncIterator[None]:
        drainer = Drainer(services, self.dispatcher.wake)
        async with leader_services() if self._role == "gateway" else nullcontext():
            self.dispatcher.open(drainer.advance)
            try:
                yield
            finally:
                await self.dispatcher.close(drain_seconds)
