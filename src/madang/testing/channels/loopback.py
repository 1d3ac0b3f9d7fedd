"""What the fake services share: a loopback server, names that become ids, and planned faults."""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Self

from aiohttp import ClientSession, web

from madang.core.codec import Json
from madang.system.tasks import Background
from madang.testing.channels.service import Fault


class Refusal(Exception):
    """An error reply. Unless `expected`, a careful client would not have drawn it, and it counts as a violation."""

    def __init__(self, status: int, text: str, *, expected: bool = False, **details: object) -> None:
        super().__init__(text)
        self.status = status
        self.text = text
        self.expected = expected
        self.details = details


class LoopbackService:
    """The base of the fake services."""

    def __init__(self) -> None:
        self.url = self.gateway_url = ""
        self.ever_shown: list[str] = []
        self.violations: list[str] = []
        self.previewed: list[str] = []
        self.calls: list[tuple[str, Json]] = []  # each request's method and parameters
        self.app = web.Application(client_max_size=64 << 20, middlewares=[self._check_token])
        self.refusing = False
        self.refused = 0  # the requests that were turned away while `refusing`
        self.faults: deque[Fault] = deque()
        self._tasks = Background()
        self._numbers: dict[str, int] = {}

    async def __aenter__(self) -> Self:
        self._runner = web.AppRunner(self.app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.http = ClientSession()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._tasks.close()
        await self.http.close()
        await self._runner.cleanup()

    async def refuse_tokens(self, refusing: bool) -> None:
        self.refusing = refusing

    async def token_refusal(self, request: web.Request) -> web.Response:
        """Most services answer HTTP 401."""
        return web.json_response({"message": "401: Unauthorized"}, status=401)

    @web.middleware
    async def _check_token(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        self.refused += self.refusing
        return await (self.token_refusal if self.refusing else handler)(request)

    def fail_next(self, fault: Fault, count: int = 1) -> None:
        self.faults.extend([fault] * count)

    def next_fault(self) -> Fault | None:
        return self.faults.popleft() if self.faults else None

    def refuse(self, error: Exception, call: str = "") -> Refusal:
        """What to answer with. Any other error is taken for a field of the request that could not be read."""
        refusal = error if isinstance(error, Refusal) else Refusal(400, f"{error} is missing, malformed or unknown")
        if not refusal.expected:
            self.violations.append(f"{call}: {refusal.text}" if call else refusal.text)
        return refusal

    def number(self, kind: str, name: str) -> int:
        """A small number that stands for this name from its first use."""
        return self._numbers.setdefault(f"{kind}:{name}", len(self._numbers) + 1)

    def called(self, method: str) -> list[Json]:
        return [parameters for name, parameters in self.calls if name == method]


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def cut(request: web.BaseRequest) -> web.Response:
    """Drop the connection, so that the response is never seen."""
    if request.transport:
        request.transport.abort()
    return web.Response()


def bad_gateway() -> web.Response:
    return web.Response(status=502, text="<html><h1>502 Bad Gateway</h1></html>", content_type="text/html")


async def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = asyncio.get_running_loop().time() + seconds
    while not condition():
        if asyncio.get_running_loop().time() >= deadline:
            return False
        await asyncio.sleep(0.01)
    return True


def require(rules: Mapping[str, object]) -> None:
    """Refuse a request for the first rule that it breaks."""
    for rule, kept in rules.items():
        if not kept:
            raise Refusal(400, rule)


def links_in(text: str) -> list[str]:
    """What a chat app takes for a link."""
    return re.findall(r"https?://[^\s<>|\"]+|[\w-]+\.(?:com|org)\b", text)
