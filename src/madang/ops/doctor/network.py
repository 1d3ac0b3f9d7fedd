"""Checks that the proxies answer and the certificate variables can be used. Nothing goes beyond the proxy."""

import asyncio

from madang.config.snapshot import Config
from madang.findings import Finding
from madang.system.network import SOCKS, NetworkFault, NetworkPolicy, Proxy, ProxyLoginFault

_LOGIN_SECONDS = 5


async def check_network(config: Config) -> list[Finding]:
    policy = NetworkPolicy(config.env)
    found = []
    try:
        await asyncio.to_thread(policy.tls)
    except NetworkFault as fault:
        found.append(Finding("network.certificates", "error", *_cause_and_fix(fault)))
    for proxy in policy.proxies:
        try:
            (await proxy.dial(("http", "https", *SOCKS))).close()
            await _check_login(proxy)
        except NetworkFault as fault:
            found.append(Finding("network.proxy", "error", *_cause_and_fix(fault)))
    return found


async def _check_login(proxy: Proxy) -> None:
    """A proxy judges the login first, so a tunnel to itself will do."""
    try:
        (await asyncio.wait_for(proxy.tunnel(*proxy.endpoint()), _LOGIN_SECONDS)).close()
    except ProxyLoginFault:
        raise
    except (NetworkFault, TimeoutError):
        pass


def _cause_and_fix(fault: NetworkFault) -> tuple[str, str]:
    cause, _, fix = str(fault).rpartition(". ")
    return f"{cause}.", fix
