"""Each kind of client behind a SOCKS5 proxy, which is written here from RFC 1928 and RFC 1929."""

import asyncio
import os
import ssl
from contextlib import closing, suppress

import httpx2
import pytest
import trustme

from madang.config.loading.loader import load_config
from madang.delivery import notifications
from madang.ops.doctor.network import check_network
from madang.system.http import Http
from madang.system.network import NetworkFault, NetworkPolicy


@pytest.fixture
async def socks(tmp_path):
    """It answers each request itself, with its first line."""
    issuer = trustme.CA()
    issuer.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("far.test").configure_cert(tls)

    async def serve(reader, writer):
        async def counted(skip=0):
            return await reader.readexactly((await reader.readexactly(skip + 1))[-1])

        with closing(writer), suppress(EOFError, OSError):
            await counted(1)
            writer.write(b"\5\2")
            if (await counted(1), await counted()) != (b"ann", b"p@ss"):
                writer.write(b"\1\1")
                return
            writer.write(b"\1\0")
            if await reader.readexactly(4) != b"\5\1\0\3" or await counted() != b"far.test":
                writer.write(b"\5\2\0\1" + bytes(6))
                return
            port = int.from_bytes(await reader.readexactly(2))
            writer.write(b"\5\0\0\1" + bytes(6) + (b"220 ready" if port == 587 else b""))
            if port == 443:
                await writer.start_tls(tls)
            line = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r")[0]
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(line), line))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"socks5://ann:p@ss@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield {"ALL_PROXY": address, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}


@pytest.mark.parametrize("url", ["http://far.test/x", "https://far.test/x"])
async def test_http_clients_go_through_it(socks, url):
    async with Http(socks) as http, httpx2.AsyncClient(**http.policy.httpx_options(url)) as client:
        assert await (await http().get(url)).text() == "GET /x HTTP/1.1"
        assert (await client.get(url)).text == "GET /x HTTP/1.1"


async def test_a_mail_servers_greeting_arrives(socks):
    with await Http(socks).policy.open_socket("far.test", 587) as sock:
        assert await asyncio.get_running_loop().sock_recv(sock, 99) == b"220 ready"


async def test_apprise_says_that_it_cannot_use_it(socks, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # Apprise is handed the proxy through it
    said = await asyncio.to_thread(notifications._notify_through, NetworkPolicy(socks), "jsons://far.test", "x", False)
    assert "(ALL_PROXY) is a SOCKS proxy, which Apprise cannot use" in said
    assert "p@ss" not in said


async def test_its_refusals_are_named(socks, house):
    async with Http(socks) as http:
        with pytest.raises(NetworkFault, match=r"did not connect to other\.test:443"):
            await http().get("https://other.test")
    wrong = {"ALL_PROXY": socks["ALL_PROXY"].replace("p@ss", "wrong")}
    [finding] = await check_network(load_config(house.home, house.env | wrong))
    assert "wants a valid login" in finding.message
    assert not await check_network(load_config(house.home, house.env | socks))
