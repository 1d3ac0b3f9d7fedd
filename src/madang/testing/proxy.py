"""A recording proxy on loopback. It alone knows the names under `.test`, so what goes around it cannot arrive."""

import asyncio
import base64
import ssl
from contextlib import closing, suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

from madang.system.tasks import Background

PASSWORD = "pr0xy/p@ss-word"
HOST = "service.test"  # leads to the same port of 127.0.0.1
SECURE_HOST = "secure.test"  # likewise, but the proxy speaks TLS for the server, as a company's proxy does


class RecordingProxy:
    """Forwards plain HTTP and makes tunnels, for those who give its password. It needs trustme."""

    def __init__(self, folder: Path) -> None:
        import trustme

        self.seen: list[str] = []  # each request, as `CONNECT host:port` or `GET host:port`
        self.web_port = 0  # of the server that answers URLs without a port
        self.authority = folder / "proxy-authority.pem"
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tasks = Background()
        issuer = trustme.CA()
        issuer.cert_pem.write_to_path(self.authority)
        issuer.issue_cert(SECURE_HOST).configure_cert(self._tls)

    async def __aenter__(self) -> Self:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.start(self._serve(reader, writer), "a proxied connection")

        self._server = await asyncio.start_server(accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"http://ann:{quote(PASSWORD, safe='')}@{self.address}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        await self._tasks.close()

    def dotenv(self, **changes: str) -> str:
        """The lines of a `.env` that sends everything through this proxy and trusts it."""
        variables = {"HTTPS_PROXY": self.url, "http_proxy": self.url, "SSL_CERT_FILE": self.authority, **changes}
        return "".join(f"{name}={value}\n" for name, value in variables.items())

    @staticmethod
    def far(address: str) -> str:
        """The name by which a URL or a host on loopback is reached through the proxy alone."""
        return address.replace("http://127.0.0.1", f"https://{SECURE_HOST}").replace("127.0.0.1", HOST)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
            method, target, version = first.split()
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            self.seen.append(f"{method} {url.netloc}")
            login = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"
            if not any(line.lower().startswith("proxy-authorization:") and line.endswith(login) for line in headers):
                _refuse(writer, "407 Proxy Authentication Required")
                return
            if not (url.hostname or "").endswith(".test"):
                _refuse(writer, "403 Forbidden")
                return
            port = self.web_port if url.port in (None, 80) else url.port
            try:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                _refuse(writer, "503 Service Unavailable")
                return
            with closing(far_writer):
                if method == "CONNECT":
                    writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    if url.hostname == SECURE_HOST:
                        await writer.start_tls(self._tls)
                else:
                    kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
                    start = f"{method} {url._replace(scheme='', netloc='').geturl() or '/'} {version}"
                    far_writer.write("\r\n".join([start, *kept, "Connection: close", "", ""]).encode("latin-1"))
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


def _refuse(writer: asyncio.StreamWriter, status: str) -> None:
    headers = 'Proxy-Authenticate: Basic realm="proxy"\r\nContent-Length: 0\r\nConnection: close'
    writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode())


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
