"""What the modules in `features` build from. Only they see it; a feature itself is given single parts."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

from aiohttp import web

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.events import Bus
from madang.core.extensions import Extensions
from madang.models.pool import ModelPool
from madang.runtime import Runtime
from madang.runtime.services import Services
from madang.store import Store
from madang.system.http import Http
from madang.web.server import Authenticator

T = TypeVar("T")
Service = Callable[[], AbstractAsyncContextManager[Any]]
# `embedded` is a command that runs its own turns because no gateway is up.
Role = Literal["gateway", "worker", "embedded"]


@dataclass(slots=True)
class Parts:
    """The services and routes of one running process."""

    role: Role
    config: LiveConfig
    store: Store
    clock: Clock
    bus: Bus
    http: Http
    models: ModelPool
    runtime: Runtime
    extensions: Extensions
    bundle: Services
    url: str = ""  # this process's own HTTP address, known before any service starts
    routes: list[web.AbstractRouteDef] = field(default_factory=list)  # behind the gateway token
    open_routes: list[web.AbstractRouteDef] = field(default_factory=list)  # they check a secret of their own
    passes: list[Authenticator] = field(default_factory=list)  # tokens that stand in for the gateway's
    # Asked, without the token, about a request that matched no route: for paths that come from the config.
    webhooks: list[Callable[[web.Request], Awaitable[web.StreamResponse | None]]] = field(default_factory=list)
    # Entered before any turn runs and left after the last, in every role: process pools, MCP clients.
    resources: list[Service] = field(default_factory=list)
    # Entered in a gateway alone, once turns can run: connections and schedulers. With several gateways,
    # each is entered in one of them at a time.
    services: dict[str, Service] = field(default_factory=dict)
    health: dict[str, Callable[[], Awaitable[Any]]] = field(default_factory=dict)  # JSON for `madang status`
    leave: asyncio.Event = field(default_factory=asyncio.Event)  # set to ask the process to stop
    _shared: dict[Callable[["Parts"], Any], Any] = field(default_factory=dict)

    def shared(self, build: Callable[["Parts"], T]) -> T:
        """The one result of `build(self)`, for an object that several features need."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return cast(T, self._shared[build])
