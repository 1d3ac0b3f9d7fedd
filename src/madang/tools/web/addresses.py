"""The private-address guard. It returns the addresses that it judged, and callers connect to those alone."""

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

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[Sequence[str]]]
_CARRY_IPV4 = (ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96"))


async def system_resolver(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@dataclass(slots=True)
class Network:
    """How host names are looked up."""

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
        """Raises ToolError unless every address of the host may be reached."""
        name = host.lower().rstrip(".")
        literal = _literal(name)
        for policy in self.policies:
            if policy.hostname_allowlist is not None and not _listed(policy.hostname_allowlist, name, port, literal):
                raise ToolError(f"Refused: {name} is not in {self.key}.hostnameAllowlist. The owner can add it there.")
        try:
            found = [literal] if literal else [ip_address(text) for text in await self.network.resolver(host)]
        except (OSError, ValueError):
            found = []
        if not found:
            raise ToolError(f"The host {name} was not found. Check the address.")
        for address in found:
            if not is_public(address) and not all(_opens(policy, name, port, address) for policy in self.policies):
                kind = "link-local" if _unwrapped(address).is_link_local else "private"
                entry = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
                raise ToolError(
                    f"Refused: {name} is a {kind} address."
                    f' The owner can allow it with {self.key}.allowedHostnames: ["{entry}"].'
                )
        return [str(address) for address in found]


def _opens(policy: SsrfPolicy, name: str, port: int, address: Address) -> bool:
    if policy.dangerously_allow_private_network and not _unwrapped(address).is_link_local:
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
