"""The WebSocket side of the fake Discord: sessions, heartbeats, resuming and intents."""

import json
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, cut

GUILD = "900000000000000001"
_HEARTBEAT_MS = 400
_GUILD_MESSAGES = 1 << 9
_DIRECT_MESSAGES = 1 << 12
_MESSAGE_CONTENT = 1 << 15
_VIEW_SEND_HISTORY = 1 << 10 | 1 << 11 | 1 << 16


class GatewaySocket:
    """One bot's WebSocket."""

    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.wire = web.WebSocketResponse()
        self.silent = False
        self._packer = zlib.compressobj() if request.query.get("compress") == "zlib-stream" else None

    async def send(self, frame: Json) -> None:
        if self.silent:
            return
        text = json.dumps(frame)
        with suppress(ConnectionError):
            if self._packer:
                await self.wire.send_bytes(self._packer.compress(text.encode()) + self._packer.flush(zlib.Z_SYNC_FLUSH))
            else:
                await self.wire.send_str(text)


@dataclass(eq=False)
class GatewaySession:
    """A resumable session and its events."""

    bot: "FakeDiscordBot"
    intents: int
    socket: GatewaySocket | None = None
    events: list[Json] = field(default_factory=list)

    async def dispatch(self, event: str, data: Json) -> None:
        self.events.append({"op": 0, "t": event, "s": len(self.events) + 1, "d": data})
        if self.socket:
            await self.socket.send(self.events[-1])


@dataclass(eq=False)
class FakeDiscordBot:
    """One bot that the fake Discord knows."""

    user: Json
    role: str  # the role that Discord makes for each bot
    may_read_content: bool = True
    sessions_left: int = 1000


class FakeDiscordGateway(LoopbackService):
    """Every bot and every person is in one server, `GUILD`."""

    def __init__(self) -> None:
        super().__init__()
        self.bots: dict[str, FakeDiscordBot] = {}  # by token; remove one to revoke it
        self.channels: dict[str, Json] = {}
        self.roles: dict[str, list[str]] = {}  # by person's id
        self.sessions: dict[str, GatewaySession] = {}  # clear it to make resuming fail
        self.sockets: set[GatewaySocket] = set()
        self.app.router.add_get("/socket", self._socket)

    @property
    def socket_url(self) -> str:
        return self.url.replace("http", "ws", 1) + "/socket"

    def member(self, user: Json) -> Json:
        joined = "2026-01-01T00:00:00+00:00"
        return {"roles": self.roles.get(user["id"], []), "joined_at": joined, "deaf": False, "mute": False, "flags": 0}

    async def dispatch(self, event: str, data: Json, to: FakeDiscordBot | None = None) -> None:
        wanted = (_GUILD_MESSAGES if "guild_id" in data else _DIRECT_MESSAGES) if event.startswith("MESSAGE_") else 1
        for session in list(self.sessions.values()):
            if to in (None, session.bot) and session.intents & wanted:
                addressed = session.bot.user["id"] in data.get("content", "")
                hidden = wanted == _GUILD_MESSAGES and not addressed and not session.intents & _MESSAGE_CONTENT
                await session.dispatch(event, data | {"content": "", "attachments": []} if hidden else data)

    async def drop_links(self) -> None:
        for socket in self.sockets:
            cut(socket.request)

    async def go_silent(self) -> None:
        for socket in self.sockets:
            socket.silent = True

    async def _socket(self, request: web.Request) -> web.WebSocketResponse:
        socket = GatewaySocket(request)
        await socket.wire.prepare(request)
        self.sockets.add(socket)
        try:
            await socket.send({"op": 10, "d": {"heartbeat_interval": _HEARTBEAT_MS}})
            async for message in socket.wire:
                if message.type == WSMsgType.TEXT and not socket.silent:
                    await self._answer(socket, message.json())
        finally:
            self.sockets.discard(socket)
        return socket.wire

    async def _answer(self, socket: GatewaySocket, frame: Json) -> None:
        match frame:
            case {"op": 1}:
                await socket.send({"op": 11})
            case {"op": 2 | 6, "d": {"token": token}} if token not in self.bots:
                await socket.wire.close(code=4004)
            case {"op": 2, "d": data}:
                self.calls.append(("identify", data))
                await self._identify(socket, self.bots[data["token"]], data["intents"])
            case {"op": 6, "d": data}:
                self.calls.append(("resume", data))
                await self._resume(socket, self.sessions.get(data["session_id"]), data["seq"])
            case _:
                self.violations.append(f"unexpected frame: {frame}")
                await socket.wire.close(code=4001)

    async def _identify(self, socket: GatewaySocket, bot: FakeDiscordBot, intents: int) -> None:
        bot.sessions_left -= 1
        if bot.sessions_left < 0:
            self.violations.append("too many sessions in a day: the token is reset")
        if intents & _MESSAGE_CONTENT and not bot.may_read_content:
            await socket.wire.close(code=4014)
            return
        name = uuid.uuid4().hex
        session = GatewaySession(bot, intents, socket)
        self.sessions = {key: other for key, other in self.sessions.items() if other.bot is not bot} | {name: session}
        ready = {"v": 10, "user": bot.user, "session_id": name, "resume_gateway_url": self.socket_url}
        ready |= {"guilds": [{"id": GUILD, "unavailable": True}], "application": {"id": bot.user["id"], "flags": 0}}
        await session.dispatch("READY", ready)
        await session.dispatch("GUILD_CREATE", self._guild(bot))

    async def _resume(self, socket: GatewaySocket, session: GatewaySession | None, sequence: int) -> None:
        if not session:
            await socket.send({"op": 9, "d": False})
            return
        while sequence < len(session.events):
            await socket.send(session.events[sequence])
            sequence += 1
        session.socket = socket
        await session.dispatch("RESUMED", {})

    def listed(self, *types: int) -> list[Json]:
        return [channel for channel in self.channels.values() if channel["type"] in types]

    def _guild(self, bot: FakeDiscordBot) -> Json:
        given = {role for roles in self.roles.values() for role in roles}
        roles = [
            {"id": GUILD, "name": "@everyone", "permissions": str(_VIEW_SEND_HISTORY)},
            {"id": bot.role, "name": bot.user["username"], "managed": True, "tags": {"bot_id": bot.user["id"]}},
            *({"id": role, "name": role} for role in given),
        ]
        members = [self.member(bot.user) | {"user": bot.user}]
        guild = {"id": GUILD, "name": "home", "owner_id": "1", "unavailable": False, "member_count": 1}
        return guild | {"roles": roles, "members": members, "channels": self.listed(0), "threads": self.listed(11, 12)}
