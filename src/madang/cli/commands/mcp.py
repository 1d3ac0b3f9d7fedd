"""List MCP servers, and sign in to those that use OAuth."""

import shlex
from typing import TYPE_CHECKING

import click

from madang.cli.common import ListByDefault, stored_state
from madang.cli.output import json_option, print_listing, print_result
from madang.config.openclaw.vocabulary import did_you_mean
from madang.config.schema.web_tools import McpServer
from madang.config.snapshot import Config
from madang.core.errors import MadangError, NotFoundError
from madang.core.masking import Mask
from madang.store import Store
from madang.system.network import NetworkPolicy
from madang.tools.mcp.launch import why_unusable
from madang.tools.mcp.sign_ins import SIGN_INS, read_sign_ins

if TYPE_CHECKING:
    from madang.tools.mcp.oauth import McpOauthClient


@click.group("mcp", cls=ListByDefault, help=__doc__)
def command() -> None:
    pass


@command.command("list")
@json_option
async def list_() -> None:
    """Show each server and its sign-in. No server is contacted."""
    async with stored_state() as (config, store):
        sign_ins = await read_sign_ins(config, store.records)
    servers = []
    for name, server in sorted(config.mcp.servers.items()):
        sign_in = sign_ins.get(name)
        problem = why_unusable(config, name) or (sign_in and sign_in.problem)
        facts = {"name": name, "kind": "http" if server.url else "stdio", "enabled": server.enabled}
        servers.append(facts | {"signIn": sign_in and sign_in.state, "problem": problem if server.enabled else None})
    rows = ((s["name"], s["kind"], s["signIn"] or "-", s["problem"] or "" if s["enabled"] else "off") for s in servers)
    print_listing(servers, ("NAME", "KIND", "SIGN-IN", "NOTE"), rows, "There are no servers in mcp.servers.")


@command.command("login")
@click.argument("name")
@click.option("--no-open", is_flag=True, help="Only print the link.")
@json_option
async def login(name: str, no_open: bool) -> None:
    """Sign in to a server in the browser. A running gateway uses it from its next turn."""
    from madang.cli.mcp_login import sign_in

    async with stored_state() as (config, store):
        server = _server(config, name)
        if reason := why_unusable(config, name):
            raise MadangError(reason)
        if not server.url:
            raise MadangError(f"{name} is a program on this machine. Only a server with a `url` has a sign-in.")
        if not server.auth:
            key = shlex.quote(f"mcp.servers.{name}.auth")
            raise MadangError(f"{name} is not set to use OAuth. Run `madang config set {key} oauth` first.")
        await sign_in(_client(config, store, name, server), open_browser=not no_open)
    print_result({"name": name, "signIn": "signed in"}, f"Signed in to {name}.")


@command.command("logout")
@click.argument("name")
@json_option
async def logout(name: str) -> None:
    """Delete a server's tokens, and ask it to revoke them."""
    async with stored_state() as (config, store):
        revoked = False
        if stored := await store.records.get(SIGN_INS, name):
            # Its entry may have been removed or changed since.
            server = config.mcp.servers.get(name, McpServer.unwritten()).model_copy(update={"url": stored["url"]})
            revoked = await _client(config, store, name, server).sign_out()
            rest = "" if revoked else " The server did not revoke the tokens, so also remove Madang in its settings."
            text = f"Signed out of {name}.{rest}"
        else:
            _server(config, name)
            text = f"There was no sign-in to {name}."
    print_result({"name": name, "signIn": "signed out", "revoked": revoked}, text)


def _server(config: Config, name: str) -> McpServer:
    if name not in config.mcp.servers:
        raise NotFoundError(f"There is no {name} in mcp.servers.{did_you_mean(name, config.mcp.servers)}")
    return config.mcp.servers[name]


def _client(config: Config, store: Store, name: str, server: McpServer) -> "McpOauthClient":
    from madang.tools.mcp.oauth import McpOauthClient

    mask = Mask()
    mask.learn(config.secrets)
    return McpOauthClient(name, server, NetworkPolicy(config.env), store.records, mask)
