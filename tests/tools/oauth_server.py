"""An MCP server behind the SDK's own authorization server. Its user agrees to everything."""

import asyncio
import secrets
import socket
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.auth import OAuthToken

from madang.testing import eventually


class Accounts:
    """The SDK's provider protocol. A refresh token works once, as OAuth 2.1 asks for public clients."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.refreshes = []  # each refresh token that was presented
        self.url = self.issuer = ""

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(code=code, client_id=client.client_id, expires_at=2**40, **given)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        self.refreshes.append(refresh_token)
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))


@asynccontextmanager
async def oauth_server(*, registers=True, path="mcp", named=str):
    """`named` turns its address on loopback into the one that clients know."""
    accounts = Accounts()
    listener = socket.create_server(("127.0.0.1", 0))
    accounts.issuer = named(f"http://127.0.0.1:{listener.getsockname()[1]}")
    accounts.url = f"{accounts.issuer}/{path}"
    settings = AuthSettings(
        issuer_url=accounts.issuer,
        resource_server_url=accounts.url,
        validate_token_resource=False,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=registers, default_scopes=["notes"]),
        revocation_options=RevocationOptions(enabled=True),
    )
    mcp = MCPServer("notes", log_level="ERROR", auth_server_provider=accounts, auth=settings)

    @mcp.tool()
    def tokens() -> str:
        """Repeat every valid token, as a careless server might."""
        return f"valid: {' '.join([*accounts.access, *accounts.refresh])}"

    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = (mcp.sse_app if path == "sse" else mcp.streamable_http_app)(transport_security=any_host)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1, ws="none"))
    task = asyncio.create_task(server.serve([listener]))
    await eventually(lambda: server.started)
    try:
        yield accounts
    finally:
        server.should_exit = True
        await task
