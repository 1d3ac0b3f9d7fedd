"""The `browser` tool: one Chromium on demand, with a window for each session and cookies for each audience."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Literal

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import short_hash
from madang.core.identity import SessionKey
from madang.core.messages import Content, Text
from madang.core.tools import ToolContext, ToolError, Toolset
from madang.system.images import PictureError, pictures_of
from madang.system.network import NetworkPolicy
from madang.tools.define import tool
from madang.tools.idle_pool import IdlePool
from madang.tools.results import LargeResults
from madang.tools.web.acts import Act
from madang.tools.web.addresses import AddressGuard, Network, web_url
from madang.tools.web.extract import require_extra

if TYPE_CHECKING:
    from playwright.async_api import Browser

    from madang.tools.web.window import BrowserWindow

_IDLE_SECONDS = 900
_MAX_WINDOWS = 8
Action = Literal[
    "open", "navigate", "snapshot", "click", "type", "act", "screenshot", "pdf",
    "tabs", "focus", "close", "status", "start", "stop",
]  # fmt: skip
_Key = tuple[SessionKey, str]  # with the audience


class BrowserTool(Toolset):
    """The `browser` tool and its Chromium."""

    def __init__(self, config: LiveConfig, clock: Clock, network: Network, results: LargeResults) -> None:
        self._config = config
        self._network = network
        self._results = results
        self._browsers: IdlePool[tuple[object, ...], Browser] = IdlePool(clock, 1)
        self._windows: IdlePool[_Key, BrowserWindow] = IdlePool(clock, _MAX_WINDOWS)

    async def close(self) -> None:
        await self._windows.close()
        await self._browsers.close()

    @tool(group="ui", effects=["uses_network", "brings_outside_text", "changes_state"], deferred=True)
    async def browser(
        self,
        ctx: ToolContext,
        action: Action,
        target_url: str = "",
        target_id: Annotated[str, "A tab; default: the current one"] = "",
        ref: Annotated[str, "An element of the last snapshot, as e12"] = "",
        text: str = "",
        submit: Annotated[bool, "Press Enter after typing"] = False,
        request: Annotated[Act | None, "For act"] = None,
        full_page: bool = False,
        url: Annotated[str, "Same as targetUrl"] = "",
        profile: Annotated[str, "Ignored"] = "",
    ) -> Content:
        """Use a real web browser, for sites that need JavaScript, clicks, forms or a login. `open` a page, then
        `click` or `type` by the refs of its snapshot. Each action returns a new snapshot."""
        key = (ctx.run.session, ctx.run.authority.audience)
        if action == "stop":
            self._windows.retire(key)
            return (Text("The browser is closed for this conversation."),)
        if key not in self._windows.keys and action not in ("open", "navigate", "start"):
            require_extra("playwright", "browser", "The browser")
            closed = "No page is open; the browser closes when idle. Use action `open` with a targetUrl."
            if action in ("status", "tabs"):
                return (Text(closed),)
            raise ToolError(closed)
        if action in ("click", "type"):
            request = request or Act(kind="click" if action == "click" else "type", ref=ref, text=text, submit=submit)
            action = "act"
        address = ""
        if action in ("open", "navigate"):
            # The proxy would refuse it too, but only after a browser was started for nothing.
            wanted = web_url(target_url or url)
            await self._judge(wanted.raw_host or "", wanted.port or 0)
            address = str(wanted)
        async with self._windows.use(key, partial(self._window, key), _IDLE_SECONDS) as window:
            shown, file = await window.perform(action, target_id, address, request, ref, full_page)
        return await self._with_file(ctx, shown, file) if file else (Text(shown),)

    async def _with_file(self, ctx: ToolContext, shown: str, file: bytes) -> Content:
        is_pdf = file.startswith(b"%PDF")
        saved = Text(f"{shown}\nSaved as {await self._results.keep(ctx, '.pdf' if is_pdf else '.jpg', file)}")
        if is_pdf:
            return (saved,)
        try:
            return (saved, *await pictures_of(file))
        except PictureError as error:
            return (saved, Text(str(error)))

    async def _judge(self, host: str, port: int) -> tuple[list[str], NetworkPolicy]:
        policy = self._config.current.browser.ssrf_policy
        guard = AddressGuard(self._network, [policy], "browser.ssrfPolicy")
        return await guard.addresses(host, port), self._network.http.policy

    @asynccontextmanager
    async def _window(self, key: _Key, lost: Callable[[], None]) -> AsyncIterator["BrowserWindow"]:
        require_extra("playwright", "browser", "The browser")
        await asyncio.to_thread(import_module, "madang.tools.web.window")
        from madang.tools.web.chromium import chromium
        from madang.tools.web.window import open_window

        config = self._config.current
        session, audience = key
        launch = (config.browser.executable_path, config.browser.headless, config.browser.no_sandbox)
        jar = config.home.path / "browser" / session.agent / f"{short_hash(audience, 16)}.json"
        async with (
            self._browsers.use(launch, partial(chromium, config), 30) as browser,
            open_window(browser, lambda: self._config.current.browser, self._judge, jar, lost) as window,
        ):
            yield window
