"""The little of IMAP that watching a mailbox takes. Every read has a deadline.

The standard library's client blocks and, before Python 3.14, has no IDLE.
"""

import asyncio
import base64
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

from madang.core.errors import MadangError
from madang.system.loopback import is_loopback

ANSWER_SECONDS = 60.0
MAX_MAIL_BYTES = 25 << 20
_LINE_BYTES = 1 << 20
_LITERAL = re.compile(rb"\{([0-9]{1,12})\}\r?\n\Z")
_NEW_MAIL = re.compile(rb"\* [0-9]+ EXISTS", re.IGNORECASE)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class ImapError(MadangError):
    """The connection is of no more use."""


class ImapRefusal(ImapError):
    """The server said no, and will say so again until a setting changes."""


@dataclass(frozen=True, slots=True)
class ImapServer:
    """An IMAP server's address and login."""

    host: str
    port: int
    user: str
    password: str
    secure: bool = True  # False: STARTTLS, which only this machine may do without
    ca_file: Path | None = None


@dataclass(frozen=True, slots=True)
class Mailbox:
    """A mailbox's UID validity and newest UID."""

    validity: int  # UIDs mean the same only while this does
    last_uid: int


@dataclass(frozen=True, slots=True)
class FetchedMail:
    """One mail's bytes."""

    raw: bytes
    size: int  # of the whole mail, which may be more than was fetched
    received_at: float


@dataclass(frozen=True, slots=True)
class _Line:
    text: bytes
    literals: tuple[bytes, ...]


@asynccontextmanager
async def connect(server: ImapServer) -> AsyncIterator["ImapSession"]:
    """A client that is logged in."""
    with _worded(server.host):
        tls = await asyncio.to_thread(ssl.create_default_context, cafile=server.ca_file)
        async with asyncio.timeout(ANSWER_SECONDS):
            reader, writer = await asyncio.open_connection(
                server.host, server.port, ssl=tls if server.secure else None, limit=_LINE_BYTES
            )
    try:
        client = ImapSession(server, reader, writer)
        await client.log_in(tls)
        yield client
    finally:
        writer.transport.abort()


@contextmanager
def _worded(host: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise ImapError(f"{host} did not answer within {ANSWER_SECONDS:g} s. Check port and secure.") from None
    except ssl.SSLCertVerificationError as error:
        raise ImapRefusal(f"The certificate of {host} is not trusted ({error.verify_message}). See caFile.") from None
    except (OSError, EOFError, ValueError) as error:
        raise ImapError(f"The connection to {host} failed: {error}. Check host, port and secure.") from None


class ImapSession:
    """One connection to an IMAP server."""

    def __init__(self, server: ImapServer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.capabilities: set[str] = set()
        self._server = server
        self._reader = reader
        self._writer = writer
        self._tag = b"m0"
        self._announced = False  # new mail, since the last search

    async def log_in(self, tls: ssl.SSLContext) -> None:
        server = self._server
        with _worded(server.host):
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._line()
                await self._learn_capabilities()
                if not server.secure and (server.ca_file or not is_loopback(server.host)):
                    if "STARTTLS" not in self.capabilities:
                        raise ImapRefusal(f"{server.host} offers no TLS there, so no password was sent. Use port 993.")
                    await self._ask(b"STARTTLS")
                    await self._writer.start_tls(tls, server_hostname=server.host)
                    await self._learn_capabilities()
        try:
            await self._authenticate(server.user, server.password)
        except ImapRefusal as error:
            raise ImapRefusal(f"{error} Check user and password; many providers need an app password.") from None
        await self._learn_capabilities()

    async def _authenticate(self, user: str, password: str) -> None:
        if "AUTH=PLAIN" in self.capabilities:  # unlike LOGIN, it carries any character
            await self._ask(b"AUTHENTICATE PLAIN", base64.b64encode(f"\0{user}\0{password}".encode()))
        else:
            await self._ask(b"LOGIN %b %b" % (_quoted(user), _quoted(password)))

    async def _learn_capabilities(self) -> None:
        self.capabilities = {word.decode("latin-1").upper() for word in _words(await self._ask(b"CAPABILITY"))}

    async def examine(self, name: str) -> Mailbox:
        """Open a mailbox for reading, so that nothing in it is marked as seen."""
        try:
            lines = await self._ask(b"EXAMINE " + _quoted(_mailbox_name(name)))
        except ImapRefusal as error:
            raise ImapRefusal(f'{error} Check that the mailbox "{name}" exists.') from None
        said = b" ".join(line.text for line in lines)
        validity = _number(b"UIDVALIDITY", said)
        following = _number(b"UIDNEXT", said)
        return Mailbox(validity, following - 1 if following else max(await self._search(b"UID *"), default=0))

    async def uids_after(self, uid: int) -> list[int]:
        # `n:*` always names the last mail, however high n is.
        return [found for found in await self._search(b"UID %d:*" % (uid + 1)) if found > uid]

    async def uids_since(self, moment: float) -> list[int]:
        """At least the mail that has arrived since then: a server searches by whole days, in its own zone."""
        day = datetime.fromtimestamp(moment - 86400, UTC)
        return await self._search(f"SINCE {day.day}-{_MONTHS[day.month - 1]}-{day.year}".encode())

    async def _search(self, query: bytes) -> list[int]:
        self._announced = False
        lines = [line for line in await self._ask(b"UID SEARCH " + query) if line.text[:8].upper() == b"* SEARCH"]
        return sorted(int(word) for word in _words(lines) if word.isdigit())

    async def fetch(self, uid: int, max_bytes: int = MAX_MAIL_BYTES) -> FetchedMail | None:
        """The mail, or as much of its start as fits. None if it has been deleted since."""
        for line in await self._ask(b"UID FETCH %d (INTERNALDATE RFC822.SIZE BODY.PEEK[]<0.%d>)" % (uid, max_bytes)):
            if line.literals and (date := re.search(rb'INTERNALDATE "([^"]+)"', line.text, re.IGNORECASE)):
                with _worded(self._server.host):
                    received = parsedate_to_datetime(date[1].decode().replace("-", " ", 2))
                moment = received.replace(tzinfo=received.tzinfo or UTC).timestamp()
                return FetchedMail(line.literals[0], _number(b"RFC822.SIZE", line.text), moment)
        return None

    async def idle(self, until: Callable[[], Awaitable[None]]) -> None:
        """Wait for new mail, or for `until`. Ending the wait needs the server's answer, which proves the link alive."""
        if self._announced:
            return
        self._send(b"IDLE")
        await self._answer(b"IDLE", until_prompt=True)
        announced = asyncio.Event()
        reading = asyncio.create_task(self._until_tagged(b"IDLE", announced.set))
        waits = [reading, asyncio.ensure_future(announced.wait()), asyncio.ensure_future(until())]
        try:
            if not self._announced:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            with _worded(self._server.host):
                if not reading.done():
                    self._writer.write(b"DONE\r\n")
                await asyncio.wait_for(reading, ANSWER_SECONDS)
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)

    async def refresh(self) -> None:
        """Some servers show new mail to a search only after this."""
        await self._ask(b"NOOP")

    async def _ask(self, command: bytes, continuation: bytes | None = None) -> list[_Line]:
        self._send(command)
        if continuation is not None:
            await self._answer(command, until_prompt=True)
            self._writer.write(continuation + b"\r\n")
        return await self._answer(command)

    def _send(self, command: bytes) -> None:
        self._tag = b"m%d" % (int(self._tag[1:]) + 1)
        self._writer.write(b"%b %b\r\n" % (self._tag, command))

    async def _answer(self, command: bytes, until_prompt: bool = False) -> list[_Line]:
        with _worded(self._server.host):
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self._until_tagged(command, until_prompt=until_prompt)

    async def _until_tagged(
        self, command: bytes, on_new_mail: Callable[[], None] | None = None, until_prompt: bool = False
    ) -> list[_Line]:
        lines: list[_Line] = []
        while not (line := await self._line()).text.startswith(self._tag + b" "):
            if until_prompt and line.text.startswith(b"+"):
                return lines
            self._announced |= bool(_NEW_MAIL.match(line.text))
            if not on_new_mail:
                lines.append(line)
            elif self._announced:
                on_new_mail()
        verdict, _, reason = line.text.partition(b" ")[2].decode(errors="replace").strip().partition(" ")
        if verdict.upper() != "OK":
            kind = ImapError if "[UNAVAILABLE]" in reason.upper() else ImapRefusal
            raise kind(f"{self._server.host} refused {command.split()[0].decode()}: {reason[:200].rstrip('.')}.")
        return lines

    async def _line(self) -> _Line:
        text = b""
        literals = list[bytes]()
        while True:
            part = await self._reader.readline()
            if not part.endswith(b"\n"):
                raise ImapError(f"{self._server.host} closed the connection.")
            text += part
            if not (size := _LITERAL.search(part)):
                return _Line(text, tuple(literals))
            if int(size[1]) + sum(map(len, literals)) > MAX_MAIL_BYTES:
                raise ImapError(f"{self._server.host} sent more than was asked for.")
            literals.append(await self._reader.readexactly(int(size[1])))


def _words(lines: list[_Line]) -> list[bytes]:
    return [word for line in lines for word in line.text.split()[2:]]


def _number(name: bytes, text: bytes) -> int:
    found = re.search(re.escape(name) + rb" ([0-9]{1,20})", text, re.IGNORECASE)
    return int(found[1]) if found else 0


def _quoted(text: str) -> bytes:
    if not text.isprintable():
        raise ImapRefusal("The user or the password holds a line break or another control character.")
    return b'"%b"' % text.replace("\\", "\\\\").replace('"', '\\"').encode()


def _mailbox_name(name: str) -> str:
    """In the modified UTF-7 of RFC 3501, which a Korean folder's name needs."""

    def shifted(run: re.Match[str]) -> str:
        return f"&{base64.b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", shifted, name.replace("&", "&-"))
