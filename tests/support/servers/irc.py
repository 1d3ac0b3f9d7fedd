"""A real ngIRCd on loopback, and people who talk through it."""

import asyncio
import os
import ssl
import subprocess
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from madang.core.codec import Json
from madang.testing import needs
from madang.testing.channels.service import Ability, Shown
from madang.testing.household import eventually
from tests.support.servers.ports import reserved_port, wait_for_port
from tests.support.servers.relay import TcpRelay

PASSWORD = "irc-password-0123456789"
_CONFIG = """
[Global]
Name = irc.test.example
Info = test
Listen = 127.0.0.1
Ports = {port}
MotdPhrase = hello
Password = {password}
[Limits]
MaxConnectionsIP = 0
MaxNickLength = 30
MaxPenaltyTime = 0
[Options]
DNS = no
Ident = no
PAM = no
IncludeDir = {root}/none
[SSL]
CertFile = {root}/cert.pem
KeyFile = {root}/key.pem
Ports = {tls_port}
"""


class Ngircd:
    """Use as `with Ngircd() as server`. One serves many tests, each with its own `IrcNetwork`."""

    def __enter__(self) -> Self:
        import trustme

        program = needs.tool("ngircd/usr/sbin/ngircd")
        libraries = ":".join(map(str, program.parents[1].glob("lib/*-linux-*")))
        with ExitStack() as stack:
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ngircd-")))
            self.certificate = root / "ca.pem"
            authority = trustme.CA()
            issued = authority.issue_cert("127.0.0.1", "service.test")
            authority.cert_pem.write_to_path(self.certificate)
            issued.cert_chain_pems[0].write_to_path(root / "cert.pem")
            issued.private_key_pem.write_to_path(root / "key.pem")
            (root / "none").mkdir()
            self.port, self.tls_port = (stack.enter_context(reserved_port()) for _ in range(2))
            text = _CONFIG.format(root=root, port=self.port, tls_port=self.tls_port, password=PASSWORD)
            (root / "ngircd.conf").write_text(text)
            log = stack.enter_context((root / "log").open("wb"))
            argv = [str(program), "--nodaemon", "--config", str(root / "ngircd.conf")]
            env = {"PATH": os.defpath, "LD_LIBRARY_PATH": libraries}
            process = stack.enter_context(subprocess.Popen(argv, env=env, stdout=log, stderr=log))
            stack.callback(process.kill)
            wait_for_port(process, self.port, root / "log")
            self._stack = stack.pop_all()
        self.root = root
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


class Client:
    """A person's connection. It shares no code with the channel."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.lines: list[bytes] = []
        self._writer = writer
        self._reading = asyncio.create_task(self._read(reader))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while line := await reader.readline():
                self.lines.append(line)

    async def do(self, *commands: str | bytes) -> None:
        """Returns once the server has carried them out."""
        token = uuid.uuid4().hex
        for command in (*commands, f"PING :{token}"):
            self._writer.write((command if isinstance(command, bytes) else command.encode()) + b"\r\n")
        await eventually(lambda: any(token.encode() in line for line in self.lines), pause=0.005)

    async def close(self) -> None:
        self._writer.close()
        await self._reading

    def heard(self, sender: str, target: str) -> list[str]:
        said = (line for line in self.lines if line.startswith(f":{sender}!".encode()) and b" PRIVMSG " in line)
        fields = (line.decode().removesuffix("\r\n").split(" ", 3) for line in said)
        return [text[1:] for _, _, to, text in fields if to.lower() == target]


async def _refuse_password(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        writer.write(b"ERROR :Access denied: Bad password?\r\n")
        await reader.read()


class IrcNetwork:
    """An IRC server, and people who talk on it."""

    channel = "irc"
    abilities: frozenset[Ability] = frozenset({"rooms", "link", "bad_token", "unacknowledged"})

    def __init__(self, server: Ngircd) -> None:
        self.server = server
        self.gateway_url = ""
        self.previewed: list[str] = []
        self.violations: list[str] = []
        self._suffix = uuid.uuid4().hex[:6]
        self._clients: dict[str, Client] = {}
        self._stack = AsyncExitStack()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self.relay = await self._stack.enter_async_context(TcpRelay(self.server.tls_port))
        return self

    async def __aexit__(self, *error: object) -> None:
        lines = (line for client in self._clients.values() for line in client.lines)
        self.violations += [f"cut short: {line!r}" for line in lines if line.endswith(b"[CUT]\r\n")]
        await self._stack.aclose()

    @property
    def ever_shown(self) -> list[str]:
        return [line.decode(errors="replace") for client in self._clients.values() for line in client.lines]

    def nick(self, name: str) -> str:
        return f"{name}-{self._suffix}"

    def room(self, name: str) -> str:
        return f"#{self.nick(name)}"

    def account(self, name: str) -> Json:
        link = {"host": "127.0.0.1", "port": self.relay.port, "caFile": str(self.server.certificate)}
        bot = {"nick": self.nick(name), "password": PASSWORD, "channels": [self.room("attic")]}
        return {**link, **bot, "flood": {"intervalSeconds": 0}}

    def bad_account(self) -> Json:
        return {"password": "not-the-password"}

    async def refuse_tokens(self, refusing: bool) -> None:
        """The server is shared, so a stand-in says what it says to a wrong password. Links that are open end."""
        self.relay.server_port = self.server.tls_port
        if refusing:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(self.server.root / "cert.pem", self.server.root / "key.pem")
            stand_in = await asyncio.start_server(_refuse_password, "127.0.0.1", 0, ssl=tls)
            self._stack.callback(stand_in.close)
            self.relay.server_port = stand_in.sockets[0].getsockname()[1]
            self.relay.drop()

    def person(self, name: str) -> str:
        return f"{self.nick(name)}!~{name}@127.0.0.1"

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"groups": {self.room(room): settings}}

    async def client(self, person: str) -> Client:
        async with self._connecting:
            if person not in self._clients:
                client = self._clients[person] = Client(*await asyncio.open_connection("127.0.0.1", self.server.port))
                self._stack.push_async_callback(client.close)
                await client.do(f"PASS {PASSWORD}", f"NICK {self.nick(person)}", f"USER {person} 0 * :{person}")
        return self._clients[person]

    async def say(
        self, account: str, person: str, text: str, *, room: str | None = None, mention: bool = False, **_: Any
    ) -> str:
        if room:
            await (await self.client("watcher")).do(f"JOIN {self.room(room)}")
        joining, to = ([f"JOIN {self.room(room)}"], self.room(room)) if room else ([], self.nick(account))
        called = f"{self.nick(account)}: " if mention else ""
        await (await self.client(person)).do(*joining, f"PRIVMSG {to} :{called}{text}")
        return ""

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        client = await self.client(person or "watcher")
        texts = client.heard(self.nick(account), self.room(room) if room else self.nick(person or ""))
        return [Shown(str(number), text) for number, text in enumerate(texts)]

    async def drop_links(self) -> None:
        self.relay.drop()

    async def go_silent(self) -> None:
        self.relay.go_silent()
