"""One port for everything: the token check, errors as JSON, and the routes that features bring."""

import asyncio
import json
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import Json, dumps, storable
from madang.core.errors import BusyError, MadangError, NotFoundError, StorageError
from madang.system.http import same_secret
from madang.web.rate_limit import AuthRateLimiter, is_beyond_guessing

log = logging.getLogger(__name__)
M = TypeVar("M", bound=BaseModel)
Webhook = Callable[[web.Request], Awaitable[web.StreamResponse | None]]
# Given a request and its bearer token, says whether it is one that a feature issued. It may raise RefusedError.
Authenticator = Callable[[web.Request, str], Awaitable[bool]]
MAX_BODY_BYTES = 20 << 20
MAX_UPLOAD_BYTES = 100 << 20
MAX_VALUES = 1_000_000  # as each takes far more memory and time than its bytes do
_INLINE_BYTES = 1 << 16
_STATUSES = ((NotFoundError, 404), (BusyError, 429), (StorageError, 503), (MadangError, 400))
_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}


class RefusedError(MadangError):
    """A refusal with an HTTP status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(text=dumps(value), status=status, content_type="application/json")


def error_json(status: int, message: str, code: str | None = None) -> Json:
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def refuse(status: int, message: str, code: str | None = None) -> web.Response:
    return reply(error_json(status, message, code), status)


def number(request: web.Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise MadangError(f"`{name}` is a whole number from {least} to {most}.")
    return int(text)


class WithUploads(BaseModel):
    """A request's body that may hold photos in Base64, and so may be larger than others."""


async def read_body(request: web.Request, shape: type[M]) -> M:
    limit = MAX_UPLOAD_BYTES if issubclass(shape, WithUploads) else MAX_BODY_BYTES
    try:
        if (request.content_length or 0) > limit:
            raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
        raw = await (request if limit == MAX_BODY_BYTES else request.clone(client_max_size=limit)).read()
        data = _parsed(raw) if len(raw) < _INLINE_BYTES else await asyncio.to_thread(_parsed, raw)
    except web.HTTPRequestEntityTooLarge:
        raise RefusedError(413, f"The request is too large. The limit is {limit >> 20} MB.") from None
    except (ValueError, RecursionError, web.RequestPayloadError) as error:
        raise MadangError(f"The request body is not JSON that can be read: {error}.") from None
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors()[:3])
        raise MadangError(f"The request is not valid. {'; '.join(problems)}.") from None


def _parsed(raw: bytes) -> Any:
    """No parser lets go of the interpreter's lock, so a thread is not enough: the work must be bounded too."""
    if sum(map(raw.count, b",[{")) > MAX_VALUES:
        raise RefusedError(413, f"The request is too large. The limit is {MAX_VALUES:,} commas and opening brackets.")
    try:
        return from_json(raw)  # `json` would first copy all of it as text, at up to four bytes a character
    except ValueError:
        if len(raw) > MAX_BODY_BYTES:
            raise
    # Half of an emoji, as a client that cuts text by UTF-16 units sends, is not worth a refusal.
    return json.loads(storable(json.dumps(json.loads(raw), ensure_ascii=False)))


class TokenCheck:
    """`local_token` is made at each start and kept in a private file, for commands on this machine."""

    def __init__(self, config: LiveConfig, local_token: str, clock: Clock, passes: Sequence[Authenticator]) -> None:
        self._config = config
        self._local_token = local_token
        self._passes = passes
        self._rate_limiter = AuthRateLimiter(clock)

    async def refusal(self, request: web.Request) -> web.Response | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if same_secret(given, self._local_token):
            return None
        for admits in self._passes:
            if await admits(request, given):
                return None
        config = self._config.current
        if config.closed("gateway.auth") or not config.gateway.auth.token:
            return refuse(401, "The API is closed, as gateway.auth has no usable token. See `madang config validate`.")
        right = same_secret(given, config.gateway.auth.token)
        # A short token waits even when it is right. Otherwise guessing could simply go on.
        if right and is_beyond_guessing(given):
            return None
        if wait := math.ceil(self._rate_limiter.wait(request.remote)):
            response = refuse(429, f"Too many wrong tokens came from this address. Try again in {wait} seconds.")
            response.headers["Retry-After"] = str(wait)
            return response
        if right:
            return None
        if given:
            self._rate_limiter.note_wrong(request.remote, given)
        return refuse(401, "Send `Authorization: Bearer <token>` with the gateway.auth.token from the config.")


def build_app(
    check: TokenCheck,
    routes: Sequence[web.AbstractRouteDef],
    open_routes: Sequence[web.AbstractRouteDef],
    webhooks: Sequence[Webhook],
) -> web.Application:
    async def dispatch(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.http_exception:
            for webhook in webhooks:
                if (response := await webhook(request)) is not None:
                    return response
        elif request.match_info.route not in unguarded and (refusal := await check.refusal(request)) is not None:
            return refusal
        return await handler(request)

    @web.middleware
    async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await dispatch(request, handler)
        except web.HTTPRequestEntityTooLarge:
            return refuse(413, f"The request is too large. The limit is {MAX_BODY_BYTES >> 20} MB.")
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            return refuse(error.status, f"There is no route for {request.method} {request.path}.")
        except RefusedError as error:
            return refuse(error.status, str(error))
        except MadangError as error:
            return refuse(next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error))
        except ConnectionError:
            return web.Response(status=499)  # the caller has gone

    app = web.Application(middlewares=[errors_as_json], client_max_size=MAX_BODY_BYTES)
    unguarded = set(app.add_routes([web.get("/healthz", _healthz), *open_routes]))
    unguarded |= {route for known in unguarded for route in known.resource or () if route.method == "HEAD"}
    app.add_routes(routes)
    return app


async def _healthz(_: web.Request) -> web.Response:
    return reply({"ok": True})
