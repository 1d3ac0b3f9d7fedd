"""The network policy for aiohttp: every request, redirect and WebSocket of a session passes its connector."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from madang.system.network import SOCKS, NetworkFault, NetworkPolicy, Proxy, untrusted


class ConnectorFault(NetworkFault, aiohttp.ClientConnectorError):
    """A NetworkFault that is also aiohttp's error for a request that was never sent."""

    def __init__(self, request: aiohttp.ClientRequest, fault: object) -> None:
        aiohttp.ClientConnectorError.__init__(self, request.connection_key, OSError(None, str(fault)))
        self.args = (str(fault),)  # the connection's key holds the proxy's password

    def __str__(self) -> str:
        return str(self.args[0])


class PolicyConnector(aiohttp.TCPConnector):
    """Connects as the policy says. A request's own `proxy` wins."""

    def __init__(self, policy: Callable[[], NetworkPolicy], **options: Any) -> None:
        super().__init__(**options)
        self._policy = policy

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        policy = self._policy()
        proxy = _proxy_of(req, policy)
        host = req.url.host or ""
        try:
            if proxy:
                proxy.endpoint()
                req.update_proxy(URL(proxy.url), None, req.proxy_headers)
            if req.ssl is True and (req.is_ssl() or (proxy and proxy.scheme == "https")):
                loaded = vars(policy).get("shared_tls")
                req._ssl = loaded or await asyncio.to_thread(lambda: policy.shared_tls)
            return await super().connect(req, traces, timeout)
        except NetworkFault as fault:
            raise ConnectorFault(req, fault) from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise ConnectorFault(req, untrusted(error.host, error.certificate_error)) from None  # type: ignore[arg-type]
        except aiohttp.ClientHttpProxyError as error:
            assert proxy
            raise ConnectorFault(req, proxy.refusal(error.status, f"{host}:{req.url.port}")) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            past_the_proxy = isinstance(error, aiohttp.ClientConnectorError) and error.host == req.url.raw_host
            if not proxy or (past_the_proxy and not isinstance(error, aiohttp.ClientProxyConnectionError)):
                raise
            raise ConnectorFault(req, proxy.down()) from None
        finally:
            if proxy and proxy.scheme in SOCKS:
                req.proxy = None  # or plain HTTP would be worded for an HTTP proxy

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        if not req.proxy or not (proxy := _proxy_of(req, self._policy())) or proxy.scheme not in SOCKS:
            return await super()._create_connection(req, traces, timeout)
        host = req.url.raw_host or ""
        tls = self._get_ssl_context(req)
        name = (req.server_hostname or host).rstrip(".") if tls else None
        sock = await proxy.tunnel(host, req.url.port or 0)
        _, protocol = await self._wrap_existing_connection(
            self._factory, req=req, timeout=timeout, sock=sock, ssl=tls, server_hostname=name
        )
        return protocol

    async def check_login(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A middleware. Plain HTTP has no tunnel, so the proxy's refusal comes as if it were the server's answer."""
        proxy = _proxy_of(request, self._policy())
        response = await send(request)
        if proxy and response.status == 407:
            response.close()
            raise ConnectorFault(request, proxy.refusal(407, ""))
        return response


def _proxy_of(request: aiohttp.ClientRequest, policy: NetworkPolicy) -> Proxy | None:
    usual = policy.proxy_to(request.url.raw_host or "", request.url.port or 0, plain=not request.is_ssl())
    if request.proxy is None or (usual and str(request.proxy) == usual.url):
        return usual
    return Proxy.parse(str(request.proxy), "the `proxy` key")
