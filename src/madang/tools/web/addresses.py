"""The private-address guard. It returns the addresses that it judged, and callers connect to those or to a proxy."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from madang.config.schema.web_tools import SsrfPolicy
from madang.core.tools import ToolError
from madang.system.http import Http

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[Sequence[str]]]
_CARRY_IPV4 = (ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96"))
_STAND_INS = ip_network("198.18.0.0/15")  # what the DNS of Clash, Surge and the like answers for any name
_LOCAL_ENDINGS = (".localhost", ".localdomain", ".local", ".internal", ".intranet", ".lan", ".home", ".corp", ".arpa")
_LOOKUP_SECONDS_BEHIND_PROXY = 5


async def system_resolver(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@dataclass(slots=True)
class Network:
    """How host names are looked up, and connected to."""

    http: Http
    resolver: Resolver = system_resolver


def web_url(text: str, base: URL | None = None) -> URL:
    text = text.strip()
    with suppress(ValueError):
        url = base.join(URL(text)) if base else URL(text if _has_scheme(text) else f"https://{text}")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise ToolError(f"Refused: {text[:200]!r} is not an http or https address.")


def _has_scheme(text: str) -> bool:
    _, colon, rest = text.partition("/")[0].partition(":")
    return bool(colon) and not rest.isdigit()


def is_public(address: Address) -> bool:
    address = _unwrapped(address)
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or site_local)


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that a mapped, NAT64 or 6to4 address leads to."""
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in _CARRY_IPV4):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address


@dataclass(frozen=True, slots=True)
class AddressGuard:
    """Resolves a host, and refuses the addresses that are not allowed."""

    network: Network
    policies: Sequence[SsrfPolicy]  # delegated work answers to each agent that it passed through
    key: str  # where a policy is in the config

    async def addresses(self, host: str, port: int) -> list[str]:
        """Raises ToolError unless every address of the host may be reached. Empty if only a proxy can find it."""
        name = host.lower().rstrip(".")
        literal = _literal(name)
        for policy in self.policies:
            if policy.hostname_allowlist is not None and not _listed(policy.hostname_allowlist, name, port, literal):
                raise ToolError(f"Refused: {name} is not in {self.key}.hostnameAllowlist. The owner can add it there.")
        network = self.network.http.policy
        proxied = bool(network.proxy_to(name, port) or network.proxy_to(name, port, plain=True))
        found = [literal] if literal else await self._look_up(host, proxied)
        if not found and not proxied:
            raise ToolError(f"The host {name} was not found. Check the address.")
        is_local_name = not found and ("." not in name or name.endswith(_LOCAL_ENDINGS))
        for address in (None,) if is_local_name else found:
            if (address and is_public(address)) or all(_opens(policy, name, port, address) for policy in self.policies):
                continue
            kind = "link-local" if _is_link_local(address) else "private"
            entry = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
            raise ToolError(
                f"Refused: {name} is a {kind} address."
                f' The owner can allow it with {self.key}.allowedHostnames: ["{entry}"].'
            )
        if proxied and isinstance(literal, IPv4Address) and str(literal) != name:  # a proxy may read 010 as 10
            raise ToolError(f"Refused: {name} can be read as more than one address. Write it as {literal}.")
        return [str(address) for address in found]

    async def _look_up(self, host: str, proxied: bool) -> list[Address]:
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS_BEHIND_PROXY if proxied else None):
                found = [ip_address(text) for text in await self.network.resolver(host)]
        except (OSError, ValueError):
            return []
        return [address for address in found if not (proxied and address in _STAND_INS)]


def _is_link_local(address: Address | None) -> bool:
    return address is not None and _unwrapped(address).is_link_local


def _opens(policy: SsrfPolicy, name: str, port: int, address: Address | None) -> bool:
    if policy.dangerously_allow_private_network and not _is_link_local(address):
        return True
    return _listed(policy.allowed_hostnames, name, port, address)


def _literal(host: str) -> Address | None:
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))  # the system also reads 127.1 and 0x7f000001 as addresses
    return None


def _listed(entries: Iterable[str], name: str, port: int, address: Address | None) -> bool:
    return any(_fits(entry.strip().lower(), name, port, address) for entry in entries)


def _fits(entry: str, name: str, port: int, address: Address | None) -> bool:
    host, _, wanted = entry.rpartition(":")
    if wanted.isdigit() and (":" not in host or host.startswith("[")):
        if int(wanted) != port:
            return False
        entry = host
    entry = entry.strip("[]").rstrip(".")
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    with suppress(UnicodeError):
        entry = entry.encode("idna").decode()
    return fnmatchcase(name, entry)
