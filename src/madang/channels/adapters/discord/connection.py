"""The WebSocket to Discord. Each `run` is one connection; the supervisor above paces the next."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from discord import ConnectionClosed
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from yarl import URL

from madang.channels.adapters.discord import DiscordSettings
from madang.channels.adapters.discord.api import TOKEN_REFUSED, DiscordApi, DiscordClient
from madang.channels.calls import MALFORMED
from madang.channels.contract import Account, AccountError, Author
from madang.core.codec import Json
from madang.core.delivery import TokenRefused
from madang.core.errors import MadangError
from madang.system.network import why_failed

_SPARE_SESSIONS = 50  # Discord resets the token of a bot that runs out
_CONNECT_SECONDS = 30
_CLOSE_SECONDS = 1
_FATAL = {
    4011: "This bot is in too many servers for one connection. Give the gateway a bot of its own.",
    4014: "The bot may not read messages. Turn on Message Content Intent under Bot in the developer portal.",
}


class DiscordConnection:
    """One bot's WebSocket connection."""

    def __init__(
        self, account: Account[DiscordSettings], api: DiscordApi, take: Callable[[str, Json], Awaitable[None]]
    ) -> None:
        self._account = account
        self._api = api
        self._take = take
        self._resume: dict[str, Any] | None = None

    async def run(self) -> None:
        client = await self._api.client()
        client.frames.clear()
        # One try for each session: if it fails, a new session and the catch-up take its place.
        resume = self._resume
        self._resume = None
        options = resume or {"gateway": await self._gateway()}
        socket = None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                socket = await DiscordWebSocket.from_client(client, initial=True, **options)
            await self._listen(client, socket)
        except ReconnectWebSocket as request:
            self._resume = self._resume if request.resume else None
            raise MadangError("Discord ended the connection.") from None
        except ConnectionClosed as closed:
            self._resume = None
            if closed.code == 4004:
                raise TokenRefused(TOKEN_REFUSED) from None
            if 4010 <= closed.code <= 4014:
                raise AccountError(_FATAL.get(closed.code, f"Discord refused the bot (code {closed.code}).")) from None
            raise MadangError(f"Discord ended the connection (code {closed.code}).") from None
        except (aiohttp.ClientError, OSError) as error:
            raise MadangError(f"The connection to Discord failed ({why_failed(error)}).") from None
        finally:
            # Any code but 1000 and 1001 keeps the session open for resuming.
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    if closable := socket or client.socket:
                        await closable.close(code=4000)

    async def _gateway(self) -> URL:
        gateway = await self._api.call("GET", "/gateway/bot")
        budget = gateway["session_start_limit"]
        if budget["remaining"] < _SPARE_SESSIONS:
            raise MadangError(
                f"This bot has only {budget['remaining']} connections left today, and Discord resets its token at 0. "
                f"It waits {budget['reset_after'] / 60_000:.0f} min. Look for another program that uses the token."
            )
        return URL(gateway["url"])

    async def _listen(self, client: DiscordClient, socket: DiscordWebSocket) -> None:
        assert client.user
        me = Author(str(client.user.id), client.user.display_name, client.user.name, bot=True)
        ready = False
        while True:
            try:
                await socket.poll_event()
            except MALFORMED:
                # The library reads each event for a cache that we do not use, after it has handed the frame over.
                if not client.frames or client.frames[-1].get("t") in (None, "READY"):
                    raise
            self._account.alive()
            while client.frames:
                if not (frame := client.frames.popleft()).get("t"):
                    continue
                if not ready:
                    await self._account.ready(me)
                    ready = True
                await self._take(frame["t"], frame["d"])
                # Only now, so that an event which could not be stored is sent again.
                self._resume = {
                    "resume": True,
                    "gateway": socket.gateway,
                    "session": socket.session_id,
                    "sequence": socket.sequence,
                }
