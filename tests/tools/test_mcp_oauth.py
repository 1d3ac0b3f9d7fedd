"""Signing in to MCP servers, against the SDK's own authorization server."""

import asyncio
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

import pytest
from mcp.shared.auth import OAuthClientInformationFull

from madang.config.loading.loader import load_config
from madang.core.masking import Mask
from madang.core.tools import ToolError
from madang.ops.doctor import examine
from madang.store import open_store
from madang.system.http import Http
from madang.system.network import NetworkPolicy
from madang.testing.household import PATIENCE_SECONDS, end_process
from madang.tools.mcp.oauth import McpOauthClient
from tests.tools.oauth_server import oauth_server

COMMAND = "`madang mcp login notes`"
MASKED = "valid: [masked] [masked]"
OWN_REDIRECT = "https://home.test/signed-in"


def configure(house, server, **keys):
    house.configure(mcp={"servers": {"notes": {"url": server.url, "auth": "oauth", **keys}}})


async def consent(house, link):
    """The address that the browser is sent on to."""
    async with Http(load_config(house.home, house.env).env) as http:
        response = await http().get(link, allow_redirects=False)
        assert response.status == 302, await response.text()
        return response.headers["Location"]


@asynccontextmanager
async def client_of(house):
    """With a connection of its own to the database, as another process has."""
    config = load_config(house.home, house.env)
    async with open_store(config) as store:
        yield McpOauthClient("notes", config.mcp.servers["notes"], NetworkPolicy(config.env), store.records, Mask())


async def sign_in(house):
    async with client_of(house) as client:
        client, request = await client.begin("session", OWN_REDIRECT if not client.may_change_port else None)
        await client.finish("session", await consent(house, request.url))


async def run_login(house, *, paste):
    process = await house.command("mcp", "login", "notes", stdin=PIPE, stdout=PIPE, stderr=PIPE)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            assert b"Open this link" in await process.stderr.readline()
            address = await consent(house, (await process.stderr.readline()).decode().strip())
            if paste:
                process.stdin.write(f'half an address\n "{address}"\r\n'.encode())
            else:
                assert (await house.http.get(address.replace("state=", "state=x"))).status == 404
                assert (await house.http.get(address)).status == 200
            assert await process.wait() == 0  # with its input still open
            assert await process.stdout.read() == b"Signed in to notes.\n"
            return (await process.stderr.read()).decode()
    finally:
        await end_process(process)


async def problems(house):
    return [server["problem"] for server in (await house.link.call("GET", "/api/status"))["mcp"]]


async def test_a_running_gateway_follows_a_login_and_a_logout(house, call):
    async with oauth_server() as server:
        configure(house, server, headers={"Authorization": "Bearer left-over-0123456789"})
        [finding] = [each for each in (await examine(house.home, house.env)).findings if each.id == "mcp.unusable"]
        assert COMMAND in finding.fix
        await house.start()
        assert COMMAND in (await problems(house))[0]
        assert "no tool named" in await call("notes__tokens")

        await run_login(house, paste=False)
        assert MASKED in await call("notes__tokens")
        assert await problems(house) == [None]
        assert [each["signIn"] for each in (await house.cli("mcp", "list", "--json")).json] == ["signed in"]

        assert (await house.cli("mcp", "logout", "notes")).stdout == "Signed out of notes.\n"
        assert not server.refresh
        assert "no tool named" in await call("notes__tokens")
        await house.stop()
        assert (
            f"MCP server notes: The MCP server notes needs a sign-in. Run {COMMAND}"
            in (await house.cli("status")).stdout
        )


@pytest.mark.parametrize("secret", [None, "own-secret-0123456789"])
async def test_a_client_of_ones_own_where_the_server_registers_none(house, call, secret):
    async with oauth_server(registers=False) as server:
        configure(house, server, oauth={"redirectUrl": OWN_REDIRECT})
        with pytest.raises(ToolError, match=r"redirect address https://home\.test/signed-in, and set .*clientId"):
            await sign_in(house)
        server.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret=secret,
            redirect_uris=[OWN_REDIRECT],
            scope="notes",
            token_endpoint_auth_method="client_secret_post" if secret else "none",
        )
        configure(house, server, oauth={"clientId": "mine", "clientSecret": secret})
        if secret:
            with pytest.raises(ToolError, match=r"clientSecret needs .*issuer"):
                await sign_in(house)
            configure(house, server, oauth={"issuer": server.issuer})
            assert "not from this sign-in" in await run_login(house, paste=True)
        else:
            await sign_in(house)
        server.access.clear()
        await house.start()
        assert MASKED in await call("notes__tokens")


@pytest.mark.parametrize("path", ["mcp", "sse"])
async def test_tokens_are_refreshed_through_the_proxy_until_they_are_revoked(house, proxy, call, path):
    async with oauth_server(path=path, named=proxy.far) as server:
        configure(house, server)
        await sign_in(house)
        for refreshes in (1, 2):
            await house.stop()
            server.access.clear()
            await house.start()
            assert MASKED in await call("notes__tokens")
            assert len(server.refreshes) == refreshes
        await server.revoke_token(None)
        assert COMMAND in await call("notes__tokens")
        assert "expired or was revoked" in (await problems(house))[0]
        await sign_in(house)
        assert MASKED in await call("notes__tokens")

        (house.home.path / ".env").write_text(proxy.dotenv(SSL_CERT_FILE=""))
        with pytest.raises(ToolError, match=r"certificate of secure\.test is not trusted"):
            await sign_in(house)


async def test_two_holders_of_the_database_spend_a_refresh_token_once(house):
    async with oauth_server() as server:
        configure(house, server)
        await sign_in(house)
        old, _ = server.access.popitem()
        async with client_of(house) as one, client_of(house) as other:
            new = await asyncio.gather(*(each.auth().get_access_token(rejected_token=old) for each in (one, other)))
        assert new == [*server.access] * 2
        assert len(server.refreshes) == 1


async def test_tokens_reach_neither_an_agent_nor_a_new_address(house, call):
    async with oauth_server() as server, oauth_server() as other:
        configure(house, server)
        await sign_in(house)
        house.configure(agents={"defaults": {"cwd": str(house.folder)}}, tools={"deny": ["group:mcp"]})
        house.write("found.txt", f"valid: {' '.join([*server.access, *server.refresh])}")
        await house.start()
        assert MASKED in await call("read", path=str(house.workspace / "found.txt"))
        assert "never reach" in await call("read", path=str(house.home.database))
        configure(house, other)
        assert COMMAND in (await problems(house))[0]
        async with client_of(house) as client:
            assert await client.auth().get_tokens() is None


async def test_a_missing_scope_is_named(house):
    async with oauth_server() as server:
        configure(house, server)
        await sign_in(house)
        for token in server.access.values():
            token.scopes = []
        await house.start()
        await house.say("Hello")
        assert "Add notes to mcp.servers.notes.oauth.scope" in (await problems(house))[0]


async def test_a_sign_in_for_each_sender_is_not_turned_into_a_shared_one(house, call):
    async with oauth_server() as server:
        configure(house, server)
        await sign_in(house)
        configure(house, server, oauth={"identity": "per-requester"})
        await house.start()
        assert "no tool named" in await call("notes__tokens")
        assert "oauth.identity" in (await problems(house))[0]


def test_renewed_tokens_do_not_pile_up_in_the_mask():
    mask = Mask()
    mask.learn(["a-key-0123456789"])
    for number in range(100):
        mask.learn_rotating("notes", [f"token-{number:08}"])
    assert mask.text("a-key-0123456789 token-00000098 token-00000001") == "[masked] [masked] token-00000001"
