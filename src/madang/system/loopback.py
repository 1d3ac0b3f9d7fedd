"""Connections that stay on this machine, where a password needs no TLS."""

import socket
from contextlib import suppress
from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def free_port(host: str = "127.0.0.1") -> int:
    """For a program that must be told where to listen."""
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return int(probe.getsockname()[1])
