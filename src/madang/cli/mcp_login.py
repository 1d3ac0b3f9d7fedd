"""The terminal's part of a sign-in to an MCP server: the link goes out, and the browser's last address comes back."""

import asyncio
import io
import secrets
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from aiohttp import web

from madang.cli.browser import open_in_browser
from madang.cli.output import tell
from madang.core.errors import MadangError
from madang.core.printable import printable
from madang.system.files import stdin_lines
from madang.system.loopback import is_loopback
from madang.system.tasks import Background
from madang.tools.mcp.oauth import McpOauthClient

_WAIT_MINUTES = 10


class _Redirect:
    """Waits for the address that carries this sign-in's `state`."""

    def __init__(self) -> None:
        self.state = ""
        self.address: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def _offer(self, address: str) -> bool:
        is_ours = bool(self.state) and f"state={self.state}" in address
        if is_ours and not self.address.done():
            self.address.set_result(address)
        return is_ours

    async def visited(self, request: web.BaseRequest) -> web.Response:
        if not self._offer(f"http://{request.host}{request.raw_path}"):
            return web.Response(status=404, text="This is not the sign-in that Madang waits for.")
        return web.Response(text="You can close this tab. The terminal shows the result.")

    def pasted(self, line: str) -> None:
        address = line.strip().strip("\"'<>")
        if not self._offer(address if "://" in address.partition("?")[0] else f"http://{address}"):
            tell("That address is not from this sign-in. Paste all of the address bar, with code= and state=.")


async def sign_in(client: McpOauthClient, *, open_browser: bool) -> None:
    session = secrets.token_hex(16)
    redirect = _Redirect()
    async with _listening(client, redirect) as redirect_url, Background() as tasks:
        client, request = await client.begin(session, redirect_url)
        redirect.state = request.state
        tell(f"Open this link to sign in to {client.name}:\n{printable(request.url)}")
        tell("In a browser on another machine, the last page will not load. Paste its address here.")
        if open_browser:
            _in_thread(lambda: open_in_browser(request.url))
        tasks.start(_read_pasted(redirect), "reading a pasted address")
        try:
            address = await asyncio.wait_for(redirect.address, _WAIT_MINUTES * 60)
        except TimeoutError:
            raise MadangError(f"Nobody signed in within {_WAIT_MINUTES} minutes. Run the command again.") from None
    await client.finish(session, address)


@asynccontextmanager
async def _listening(client: McpOauthClient, redirect: _Redirect) -> AsyncIterator[str]:
    """Gives the redirect address. One that is not on this machine can only be pasted."""
    url = urlsplit(client.redirect_url)
    if url.scheme != "http" or not is_loopback(url.hostname or ""):
        yield client.redirect_url
        return
    runner = web.ServerRunner(web.Server(redirect.visited, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, url.hostname, url.port or 80).start()
        except (OSError, ValueError) as error:
            if not client.may_change_port:
                fix = f"Free that port, or change mcp.servers.{client.name}.oauth.redirectUrl."
                raise MadangError(f"Cannot wait for the browser at {url.netloc}: {error}. {fix}") from None
            await web.TCPSite(runner, url.hostname, 0).start()
            url = url._replace(netloc=f"{url.hostname}:{runner.addresses[0][1]}")
        yield url.geturl()
    finally:
        await runner.cleanup()


async def _read_pasted(redirect: _Redirect) -> None:
    if sys.stdin.isatty():  # a terminal's own line editing cuts a long address short
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        prompt = PromptSession[str](output=create_output(sys.stderr))
        try:
            while not redirect.address.done():
                redirect.pasted(await prompt.prompt_async("Address: ", handle_sigint=False))
        except (EOFError, KeyboardInterrupt):
            redirect.address.set_exception(MadangError("The sign-in was cancelled."))
        return
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(OSError, RuntimeError, MadangError):
            for line in stdin_lines(io.FileIO(0, closefd=False)):  # unbuffered, so it holds no lock at exit
                loop.call_soon_threadsafe(redirect.pasted, line)

    _in_thread(read)


def _in_thread(work: Callable[[], object]) -> None:
    """For work that may never return, and must not keep the command from ending."""
    threading.Thread(target=work, daemon=True).start()
