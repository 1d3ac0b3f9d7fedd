"""Who gets in. A browser trades the gateway's token, or a ticket, for a token of its own.

That token is sent as a header and never as a cookie, which every other port of the same host would be given too.
"""

import asyncio
import hashlib
import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import Json, short_hash, storable
from madang.core.errors import MadangError
from madang.store.records import Records
from madang.web.dashboard import API, TOKEN_PREFIX
from madang.web.server import RefusedError

TICKET_SECONDS = 300
SIGN_IN_SECONDS = 30 * 86400
_MOST_TOKENS = 100
_RECHECK_SECONDS = 1
_KIND = "dashboard"
_TICKETS = "tickets"
_BROWSERS = "browsers"


class DashboardAuth:
    """Issues, checks and ends the tokens of browsers."""

    def __init__(self, config: LiveConfig, records: Records, clock: Clock) -> None:
        self._config = config
        self._records = records
        self._clock = clock
        self._answering: dict[asyncio.Task[None], tuple[web.Request, str]] = {}  # each request, and its browser

    def check_caller(self, request: web.Request) -> None:
        """Refuses another site's page, and a name that someone else may have pointed at this address."""
        settings = self._config.current.gateway.control_ui
        if not settings.enabled:
            raise RefusedError(404, "The dashboard is off. Set gateway.controlUi.enabled to true.")
        allowed = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        host = request.headers.get("Host", "").lower()
        origin = request.headers.get("Origin", "").lower()
        fix = "If that is where you open the dashboard, add its origin to gateway.controlUi.allowedOrigins."
        name = _host_name(f"//{host}")
        if not name or not (name == "localhost" or _is_address(name) or name in map(_host_name, allowed)):
            raise RefusedError(403, f"The dashboard does not answer to the host {host!r}. {fix}")
        if origin and origin not in {f"http://{host}", f"https://{host}", *allowed}:
            raise RefusedError(403, f"The dashboard does not answer pages from {origin!r}. {fix}")

    async def admits(self, request: web.Request, token: str) -> bool:
        """False leaves the token to the gateway's own check."""
        if not token.startswith(TOKEN_PREFIX) and not request.path.startswith(API):
            return False
        await self._config.refresh()
        self.check_caller(request)
        if not token.startswith(TOKEN_PREFIX):
            return False
        if request.path == f"{API}sign-in":
            if not await self._take_ticket(token):
                raise RefusedError(401, "This link was used or has expired. Run `madang dashboard` for a new one.")
        elif not await self._is_signed_in(token):
            raise RefusedError(401, "You are signed out. Sign in again.")
        elif request.path == f"{API}ticket" or not request.path.startswith("/api/"):
            raise RefusedError(403, "This needs the gateway's own token, gateway.auth.token.")
        elif not request.path.startswith(API):  # the dashboard's own routes have no streams
            self._watch(request, token)
        return True

    async def ticket(self, _: web.Request) -> Json:
        return await self._issue(_TICKETS, TICKET_SECONDS, TOKEN_PREFIX)

    async def sign_in(self, request: web.Request) -> Json:
        browser = short_hash(request.query.get("browser") or secrets.token_hex(), 16)
        return await self._issue(_BROWSERS, SIGN_IN_SECONDS, f"{TOKEN_PREFIX}{browser}.")

    async def sign_out(self, request: web.Request) -> Json:
        token = request.headers["Authorization"].split()[-1]
        if not token.startswith(TOKEN_PREFIX):
            return {"ok": False}
        # A token that names no browser may be this one's too.
        ended = {_browser_of(token), ""}

        def remove(stored: Json | None) -> Json:
            return {name: expiry for name, expiry in self._live(stored).items() if _browser_of(name) not in ended}

        await self._records.update(_KIND, _BROWSERS, remove)
        for answering, browser in list(self._answering.values()):
            if browser in ended:
                _disconnect(answering)
        return {"ok": True}

    async def _is_signed_in(self, token: str) -> bool:
        return self._stored_name(token) in self._live(await self._records.get(_KIND, _BROWSERS))

    def _watch(self, request: web.Request, token: str) -> None:
        """A stream also ends when its token expires, or is ended through another gateway or by the config."""

        async def watch() -> None:
            with suppress(MadangError):  # a token that cannot be checked ends the stream too, and the page reconnects
                while True:
                    await asyncio.sleep(_RECHECK_SECONDS)
                    self.check_caller(request)
                    if not await self._is_signed_in(token):
                        break
            _disconnect(request)

        def finished(_: object) -> None:
            del self._answering[watcher]
            watcher.cancel()

        if handler := asyncio.current_task():
            watcher = asyncio.create_task(watch())
            self._answering[watcher] = request, _browser_of(token)
            handler.add_done_callback(finished)

    async def _issue(self, key: str, seconds: float, prefix: str) -> Json:
        token = prefix + secrets.token_urlsafe(32)
        expiry = self._clock.now() + seconds

        def add(stored: Json | None) -> Json:
            return dict([*self._live(stored).items(), (self._stored_name(token), expiry)][-_MOST_TOKENS:])

        await self._records.update(_KIND, key, add)
        return {"token": token, "expiresAt": expiry}

    async def _take_ticket(self, token: str) -> bool:
        found = False

        def remove(stored: Json | None) -> Json:
            nonlocal found
            live = self._live(stored)
            found = live.pop(self._stored_name(token), None) is not None
            return live

        await self._records.update(_KIND, _TICKETS, remove)
        return found

    def _live(self, stored: Json | None) -> Json:
        return {digest: expiry for digest, expiry in (stored or {}).items() if expiry > self._clock.now()}

    def _stored_name(self, token: str) -> str:
        """The gateway's token is part of the hash, so changing that signs every browser out."""
        digest = hashlib.sha256(storable(f"{token}\n{self._config.current.gateway.auth.token}").encode()).hexdigest()
        return f"{browser}.{digest}" if (browser := _browser_of(token)) else digest


def _browser_of(token_or_stored_name: str) -> str:
    return token_or_stored_name.removeprefix(TOKEN_PREFIX).rpartition(".")[0]


def _disconnect(request: web.Request) -> None:
    if request.transport:
        request.transport.abort()


def _host_name(url: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(url).hostname
    return None


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return False
