"""Connections that stay on this machine, where a password needs no TLS."""

import random
import socket
from contextlib import suppress
from ipaddress import ip_address

# Below the ports that Linux and macOS hand out, one of which may go to another socket while a program starts.
_QUIET_PORTS = range(20_000, 30_000)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def free_port(host: str = "127.0.0.1") -> int:
    """For a program that must be told where to listen."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in random.SystemRandom().sample(_QUIET_PORTS, 20):
        with suppress(OSError), socket.create_server((host, port), family=family):
            return port
    with socket.create_server((host, 0), family=family) as probe:  # also raises the cause, if the host is at fault
        return int(probe.getsockname()[1])
