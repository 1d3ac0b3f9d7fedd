"""Who may call a webhook, how often, and with how much."""

import asyncio
import json
import math
from collections import deque
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from cachetools import LRUCache

from madang.config.snapshot import Config
from madang.core.clock import Clock
from madang.core.codec import dumps
from madang.core.errors import MadangError
from madang.system.files import decode_exact
from madang.system.http import read_up_to, same_secret

TOKEN_HEADERS = ("x-madang-token", "x-openclaw-token")
MAX_FAILURES = 20
_WINDOW_SECONDS = 60
_MAX_CALLERS = 4096
_READ_SECONDS = 30


class WebhookRefusal(MadangError):
    """A request is refused, with its HTTP status."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"Retry-After": str(math.ceil(retry_after))} if retry_after else {}


def why_closed(config: Config) -> str | None:
    """What keeps enabled webhooks from being served."""
    token = config.hooks.token
    if reason := config.closed("hooks.token") or config.closed("hooks.mappings") or config.unavailable("hooks.token"):
        return reason
    if not token:
        return "Webhooks are closed until hooks.token is set."
    if token == config.gateway.auth.token:
        return "Webhooks are closed: hooks.token equals gateway.auth.token, which has the owner's rights. Change one."
    return None


def token_of(request: web.Request) -> str:
    if "token" in request.query:
        raise WebhookRefusal(400, "A token in the address ends up in logs. Send `Authorization: Bearer <hooks.token>`.")
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    given = [bearer] if scheme.lower() == "bearer" else [request.headers.get(name, "") for name in TOKEN_HEADERS]
    return next(filter(None, given), "").strip()


class WebhookAuth:
    """The limits count for one process. They guard against floods, so they need not outlive it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failures: LRUCache[str, deque[float]] = LRUCache(_MAX_CALLERS)
        self._admitted: deque[float] = deque()

    def authenticate(self, request: web.Request, given: str, expected: str | None, setting: str) -> None:
        caller = request.remote or ""
        failures = self._failures.get(caller, deque())
        if wait := self._wait(failures, MAX_FAILURES):
            raise WebhookRefusal(429, "Too many requests from this address had a wrong token. Try later.", wait)
        if not same_secret(given, expected):
            failures.append(self._clock.now())
            self._failures[caller] = failures
            raise WebhookRefusal(401, f"The token is missing or wrong. Send the one in {setting}.")

    def count(self, limit: int) -> None:
        if wait := self._wait(self._admitted, limit):
            raise WebhookRefusal(
                429, f"More than {limit} requests came in a minute (hooks.maxPerMinute). Try later.", wait
            )
        self._admitted.append(self._clock.now())

    def _wait(self, moments: deque[float], limit: int) -> float:
        now = self._clock.now()
        while moments and not 0 <= now - moments[0] < _WINDOW_SECONDS:
            moments.popleft()
        return moments[0] + _WINDOW_SECONDS - now if len(moments) >= limit else 0


async def read_payload(request: web.Request, limit: int) -> Any:
    """The body as JSON, or as a form's fields. An empty one is an empty object."""
    try:
        async with asyncio.timeout(_READ_SECONDS):
            raw, is_whole = await read_up_to(request.content, limit)
            if not is_whole:
                raise WebhookRefusal(413, f"The body is over {limit:,} bytes (hooks.maxBodyBytes).")
        text = decode_exact(raw, "The body").strip()
        # `curl -d` calls everything a form.
        if request.content_type == "application/x-www-form-urlencoded" and not text.startswith(("{", "[")):
            return dict(parse_qsl(text, strict_parsing=True, errors="strict"))
        return json.loads(dumps(json.loads(text or "{}")))  # the round trip mends half emoji
    except TimeoutError:
        raise WebhookRefusal(408, f"The body did not arrive within {_READ_SECONDS} s.") from None
    except (ValueError, RecursionError, web.RequestPayloadError) as error:
        raise WebhookRefusal(400, f"The body is not JSON that can be read: {error}.") from None
