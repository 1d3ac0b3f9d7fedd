"""Checks that the proxies answer and the certificate variables can be used. Nothing goes beyond the proxy."""

import asyncio

from madang.config.snapshot import Config
from madang.findings import Finding
from madang.system.network import NetworkFault, NetworkPolicy


async def check_network(config: Config) -> list[Finding]:
    policy = NetworkPolicy(config.env)
    found = []
    try:
        await asyncio.to_thread(policy.tls)
    except NetworkFault as fault:
        found.append(Finding("network.certificates", "error", *_cause_and_fix(fault)))
    for proxy in policy.proxies:
        try:
            (await proxy.dial(("http", "https"))).close()
        except NetworkFault as fault:
            found.append(Finding("network.proxy", "error", *_cause_and_fix(fault)))
    return found


def _cause_and_fix(fault: NetworkFault) -> tuple[str, str]:
    cause, _, fix = str(fault).rpartition(". ")
    return f"{cause}.", fix
