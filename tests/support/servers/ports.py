"""Ports for real servers, when many test processes share one machine."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from madang.system.loopback import free_port
from madang.testing.household import PATIENCE_SECONDS


@contextmanager
def reserved_port() -> Iterator[int]:
    """A TCP port that no other test gets, even while its server is down. The UDP port of that number is the lock."""
    with socket.socket(type=socket.SOCK_DGRAM) as lock:
        for _ in range(100):
            with suppress(OSError):
                lock.bind(("127.0.0.1", free_port()))
                break
        else:
            raise AssertionError("No loopback port could be reserved.")
        yield lock.getsockname()[1]


def wait_for_port(process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + 2 * PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5):
            return
        time.sleep(0.05)
    raise AssertionError(f"The server did not start:\n{log.read_text()[-3000:]}")
