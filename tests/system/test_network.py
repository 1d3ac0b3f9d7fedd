"""The network policy itself, and models behind a proxy."""

import ast
import asyncio
import re
import sys

import pytest
import trustme
import truststore

from madang.ops.doctor.report import examine
from madang.system.http import Http
from madang.system.network import NetworkFault, NetworkPolicy
from madang.testing.proxy import PASSWORD
from tests.support import ROOT

ONE, TWO = "http://one.test:1", "http://two.test:2"


@pytest.mark.parametrize(
    ("env", "url", "expected"),
    [
        ({"HTTPS_PROXY": ONE, "HTTP_PROXY": TWO}, "wss://a.test/", ONE),
        ({"HTTPS_PROXY": ONE, "HTTP_PROXY": TWO}, "http://a.test/", TWO),
        ({"HTTPS_PROXY": ONE}, "http://a.test/", None),
        ({"HTTPS_PROXY": ONE, "https_proxy": TWO}, "https://a.test/", TWO),
        ({"HTTPS_PROXY": ONE, "https_proxy": ""}, "https://a.test/", ONE),
        ({"HTTPS_PROXY": ONE, "all_proxy": "socks5://two.test:2"}, "https://a.test/", ONE),
        ({"ALL_PROXY": " one.test:1/ "}, "https://a.test/", ONE),
        ({"ALL_PROXY": "ann:p@s#/s@one.test:1"}, "https://a.test/", "http://ann:p%40s%23%2Fs@one.test:1"),
        *(({"ALL_PROXY": ONE}, f"http://{host}:9/", None) for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0")),
    ],
)
def test_the_variables_choose_the_proxy(env, url, expected):
    proxy = NetworkPolicy(env).proxy_for(url)
    assert (proxy and proxy.url) == expected


@pytest.mark.parametrize(
    ("entries", "exempt", "proxied"),
    [
        ("a.test", "b.a.test", "ba.test"),
        ("x.test, .A.test", "b.a.test", "b.test"),
        ("x.test;*.a.test", "b.a.test", "b.test"),
        ("a.test:8443", "a.test:8443", "a.test"),
        ("192.0.2.0/25", "192.0.2.7", "192.0.2.200"),
        ("2001:db8::1", "[2001:db8::1]", "[2001:db8::2]"),
    ],
)
def test_no_proxy_exempts_what_it_lists(entries, exempt, proxied):
    policy = NetworkPolicy({"HTTPS_PROXY": ONE, "NO_PROXY": entries})
    assert policy.proxy_for(f"https://{exempt}/") is None
    assert policy.proxy_for(f"https://{proxied}/").url == ONE


def test_a_mac_asks_the_keychain_and_the_named_file(monkeypatch, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "root.pem")
    monkeypatch.setattr(sys, "platform", "darwin")
    context = NetworkPolicy({"SSL_CERT_FILE": str(tmp_path / "root.pem")}).tls()
    assert type(context) is truststore.SSLContext
    assert len(context._ctx.get_ca_certs()) == 1


async def test_a_greeting_that_comes_with_the_proxys_answer_is_kept():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n220 ready\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        policy = NetworkPolicy({"HTTPS_PROXY": f"127.0.0.1:{server.sockets[0].getsockname()[1]}"})
        with await policy.open_socket("mail.test", 587) as sock:
            assert await asyncio.get_running_loop().sock_recv(sock, 99) == b"220 ready\r\n"


async def test_each_fault_is_named_alike_for_every_kind_of_client(house, proxy, port):
    import httpx2

    secure = proxy.far(house.model.url)
    faults = [
        (proxy.url, secure, r"certificate of secure\.test is not trusted .* SSL_CERT_FILE"),
        (f"http://ann:mistyped@{proxy.address}", secure, r"\(ALL_PROXY\) wants a valid login"),
        (proxy.url, "https://elsewhere.invalid", r"refused elsewhere\.invalid.* \(HTTP 403\).* NO_PROXY"),
        (proxy.url, f"https://secure.test:{port}", r"could not reach secure\.test"),
        (f"http://ann:mistyped@127.0.0.1:{port}", secure, "does not answer"),
        (f"socks4://ann:mistyped@{proxy.address}", secure, r"socks4://127\S+ \(ALL_PROXY\) is of a kind"),
        ("http://ann:mistyped", secure, "ALL_PROXY is not a proxy's address"),
    ]
    for address, url, words in faults:
        async with Http({"ALL_PROXY": address}) as http:
            with pytest.raises(NetworkFault, match=words) as by_aiohttp:
                await http().get(url)
            with pytest.raises((NetworkFault, httpx2.HTTPError)) as by_httpx:
                async with httpx2.AsyncClient(**http.policy.httpx_options(url)) as client:
                    await client.get(url)
            with pytest.raises(NetworkFault, match=words):
                raise http.policy.fault_in(by_httpx.value, url)
            if "certificate" not in words:
                with pytest.raises(NetworkFault, match=words):
                    await http.policy.open_socket(by_aiohttp.value.host, by_aiohttp.value.port)
        assert "mistyped" not in repr(by_aiohttp.value)
        assert PASSWORD not in repr(by_aiohttp.value)


async def test_plain_http_and_an_accounts_own_proxy_get_the_same_words(house, proxy):
    url = house.model.url.replace("127.0.0.1", "service.test")
    async with Http({"HTTP_PROXY": proxy.url}) as http:
        with pytest.raises(NetworkFault, match=r"\(the `proxy` key\) wants a valid login"):
            await http().get(url, proxy=f"http://{proxy.address}")


async def test_a_model_is_reached_through_the_proxy_and_an_edit_applies_at_once(house, proxy):
    house.configure(models={"providers": {"fake": {"maxRetries": 0}}})
    await house.start()
    assert (await house.say("<<near>>")).text == "ack:near"
    assert proxy.seen == []
    house.configure(models={"providers": {"fake": {"baseUrl": proxy.far(f"{house.model.url}/v1")}}})
    assert (await house.say("<<far>>")).text == "ack:far"
    (house.home.path / ".env").write_text(proxy.dotenv(SSL_CERT_FILE=""))
    assert "The certificate of secure.test is not trusted" in (await house.say("<<untrusted>>")).text


async def test_the_doctor_names_a_proxy_that_is_down_and_a_file_that_is_missing(house, proxy, port):
    async def found():
        findings = (await examine(house.home, house.env)).findings
        return [each.message for each in findings if each.id.startswith("network.")]

    assert await found() == []
    house.env |= {"HTTPS_PROXY": f"http://ann:secret-word@127.0.0.1:{port}", "SSL_CERT_FILE": "~/no.pem"}
    assert await found() == [
        "SSL_CERT_FILE names ~/no.pem, which cannot be used: No such file or directory.",
        f"The proxy http://127.0.0.1:{port} (HTTPS_PROXY) does not answer.",
    ]


CONNECTS = re.compile(
    r"(.*\.)?(ClientSession|TCPConnector|open_connection|create_connection|sock_connect|urlopen|HTTPS?Connection"
    r"|create_default_context|SSLContext|SMTP(_SSL)?|IMAP4(_SSL)?)"
    r"|aiohttp\.request|socket\.socket|(httpx2?|requests)\.(\w*Client|Session|get|post|put|request|stream)|websockets\..*"
)
MAY_CONNECT = {
    "system/http.py": {"aiohttp.ClientSession"},
    "system/network.py": {"ssl.create_default_context", "truststore.SSLContext"},
    "channels/adapters/irc/connection.py": {"asyncio.open_connection"},  # on the policy's socket
    "tools/web/proxy.py": {"asyncio.open_connection"},  # likewise, or where it names no proxy
    "models/wires/bridge.py": {"httpx2.AsyncClient"},  # with the policy's options
    "tools/mcp/connection.py": {"httpx2.AsyncClient"},
    "tools/mcp/oauth.py": {"httpx2.AsyncClient"},
    "ops/service/control.py": {"aiohttp.request"},  # to the gateway on this machine
    "config/running/last_good.py": {"http.client.HTTPConnection"},  # likewise
}


def clients_made(source):
    tree = ast.parse(source)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    origin = {name.asname or name.name: f"{node.module}.{name.name}" for node in imports for name in node.names}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if getattr(call.func, "id", "") == "Http" and not (call.args or call.keywords):  # it would not see `.env`
            yield "Http()"
        # The first argument counts too, as `partial` and `to_thread` take a class there.
        for name in (ast.unparse(it) for it in (call.func, *call.args[:1]) if isinstance(it, ast.Name | ast.Attribute)):
            if CONNECTS.fullmatch(name := origin.get(name, name)):
                yield name


def test_no_client_goes_around_the_policy():
    source = ROOT / "src/madang"
    texts = {str(file.relative_to(source)): file.read_text() for file in source.rglob("*.py")}
    suspect = re.compile(r"Http\(|_connection|(import|from) (aiohttp|http|requests|(web)?socket|ssl|smtp|imap|urllib)")
    made = {name: set(clients_made(text)) for name, text in texts.items() if suspect.search(text)}
    assert {name: found for name, found in made.items() if found and not name.startswith("testing/")} == MAY_CONNECT
