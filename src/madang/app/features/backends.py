"""Claude Code, other CLIs and ACP agents as backends."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import web

from madang.app.parts import Parts
from madang.backends.bridge import PATH, ToolBridge
from madang.backends.descriptors import acp_roots, resolve, runtime_model
from madang.backends.links import ConversationLinks
from madang.backends.pool import ProcessPool
from madang.core.models import ModelInfo
from madang.core.runs import Input, Outcome
from madang.core.turn import Backend, Turn
from madang.permissions.loops import LoopGuard


class OnFirstUse:
    """Keeps a backend's modules out of a gateway that never uses it. They are imported off the event loop."""

    def __init__(self, build: Callable[[], Backend]) -> None:
        self._build = build
        self._backend: Backend | None = None

    async def advance(self, turn: Turn, model: ModelInfo, *, last_resort: bool) -> Outcome:
        self._backend = self._backend or await asyncio.to_thread(self._build)
        return await self._backend.advance(turn, model, last_resort=last_resort)


def tool_bridge(parts: Parts) -> ToolBridge:
    """Through `parts.shared`, for any feature that lends our tools to another program."""
    bridge = ToolBridge(lambda: parts.url)
    parts.open_routes.append(web.route("*", PATH, bridge.handle))
    return bridge


def install(parts: Parts) -> None:
    pool: ProcessPool[Any] = ProcessPool(lambda: parts.config.current.backends)
    links = ConversationLinks(parts.store.records)
    bridge = parts.shared(tool_bridge)
    extensions = parts.extensions

    def hosted(kind: str) -> Backend:
        from madang.backends.drivers import AcpDriver, CliDriver
        from madang.backends.hosted import HostedBackend

        driver = AcpDriver() if kind == "acp" else CliDriver()
        return HostedBackend(
            driver, lambda: parts.config.current, pool, bridge, links, LoopGuard(parts.config).before_model
        )

    extensions.backends |= {kind: OnFirstUse(partial(hosted, kind)) for kind in ("cli", "acp")}
    parts.models.backend_resolvers.append(lambda *named: resolve(parts.config.current, *named))
    parts.models.overrides.append(lambda *chosen: runtime_model(parts.config.current, *chosen))

    @asynccontextmanager
    async def processes() -> AsyncIterator[None]:
        try:
            yield
        finally:
            await pool.close()

    async def status(input: Input) -> Sequence[str]:
        link = await links.get(input.session)
        return link.describe() if link else ["Backend conversation: none, and so no backend prompt"]

    async def forget(input: Input, *_: object) -> None:
        pool.evict(input.session)
        await links.forget(input.session)

    async def health() -> list[dict[str, int]]:
        return [pool.counts] if pool.counts["processes"] else []

    parts.resources.append(processes)
    parts.health["backends"] = health
    extensions.working_folders.append(lambda run: acp_roots(parts.config.current, run))
    extensions.status_lines.append(status)
    extensions.on_reset.append(forget)
