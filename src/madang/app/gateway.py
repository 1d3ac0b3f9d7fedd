"""Starts a Madang process, and stops it in the reverse order."""

import asyncio
import os
import pkgutil
import secrets
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib import import_module
from typing import Any

from aiohttp import web

from madang.app import features
from madang.app.deployment import Deployment, Options, SingleProcess
from madang.app.listener import listen
from madang.app.parts import Parts, Role
from madang.config.live import LiveConfig
from madang.config.running import last_good
from madang.config.running.pidfile import GatewayInfo, announced, holding_state
from madang.config.snapshot import Config
from madang.core.clock import Clock, SystemClock
from madang.core.extensions import Extensions
from madang.models.pool import ModelPool
from madang.runtime import Runtime
from madang.runtime.services import Services
from madang.store import Store, open_store
from madang.system.http import Http, same_secret
from madang.system.tasks import Background
from madang.web.listening import serving
from madang.web.server import RefusedError, TokenCheck, build_app, reply

DRAIN_SECONDS = 20


@asynccontextmanager
async def open_gateway(
    config: Config,
    role: Role = "gateway",
    *,
    environ: Mapping[str, str] = os.environ,
    clock: Clock | None = None,
    drain_seconds: float = DRAIN_SECONDS,
    options: Options | None = None,
) -> AsyncIterator[Parts]:
    """A running Madang. On leaving, turns get `drain_seconds` to finish; the rest resume at the next start."""
    clock = clock or SystemClock()
    options = options or Options()
    clustered = bool(config.storage.url)
    async with AsyncExitStack() as stack:
        stack.enter_context(holding_state(config.home, shared=clustered))
        socket, url = listen(config, public=role == "gateway", port=options.port)
        stack.enter_context(socket)
        live = LiveConfig(config, environ)
        http = Http()
        extensions = Extensions()
        store = await stack.enter_async_context(open_store(config, clock))
        stack.push_async_callback(http.close)
        models = ModelPool(live, http, clock)

        deployment = _in_cluster(role, store, clock, options) if clustered else SingleProcess(live, clock)
        runtime = Runtime(live, store, clock, deployment.bus, extensions, deployment.dispatcher)
        services = Services(live, store, clock, deployment.bus, http, models, extensions, runtime)
        parts = Parts(role, live, store, clock, deployment.bus, http, models, runtime, extensions, services, url)
        _install_features(parts)
        for resource in parts.resources:
            await stack.enter_async_context(resource())

        token = secrets.token_hex(24)
        await stack.enter_async_context(_serving(parts, socket, token))
        if role != "worker":
            stack.enter_context(announced(config.home, GatewayInfo(os.getpid(), role, url, token), shared=clustered))
        await stack.enter_async_context(_running(live.watch(), "config watcher"))
        await stack.enter_async_context(
            deployment.running(parts, services, partial(_leader_services, parts), drain_seconds)
        )
        yield parts


def _in_cluster(role: Role, store: Store, clock: Clock, options: Options) -> Deployment:
    from madang.app.cluster import ClusterDeployment

    return ClusterDeployment(role, store, clock, options)


@asynccontextmanager
async def _leader_services(parts: Parts) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for service in parts.services.values():
            await stack.enter_async_context(service())
        await stack.enter_async_context(_running(parts.runtime.outbox.run(), "outbox"))
        await stack.enter_async_context(_running(parts.runtime.recover(), "recovery"))
        yield


def _install_features(parts: Parts) -> None:
    for name in sorted(module.name for module in pkgutil.iter_modules(features.__path__)):
        import_module(f"{features.__name__}.{name}").install(parts)


@asynccontextmanager
async def _running(work: Coroutine[Any, Any, None], name: str) -> AsyncIterator[None]:
    async with Background() as background:
        background.start(work, name)
        await asyncio.sleep(0)
        yield


@asynccontextmanager
async def _serving(parts: Parts, socket: Any, token: str) -> AsyncIterator[None]:
    async def lend_config(request: web.Request) -> web.Response:
        # The files hold every secret. Only whoever can read the state folder, and so those files, has this token.
        if not same_secret(request.headers.get("Authorization", ""), f"Bearer {token}"):
            raise RefusedError(403, "Only a `madang` command on the gateway's machine may ask for this.")
        return reply(last_good.lent(parts.config.current))

    check = TokenCheck(parts.config, token, parts.clock, parts.passes)
    routes = [*parts.routes, web.get(last_good.ROUTE, lend_config)]
    app = build_app(check, routes, parts.open_routes, parts.webhooks)
    async with serving(app, socket, shutdown_seconds=0.2):
        yield
