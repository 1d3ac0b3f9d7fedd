import socket

import pytest

from madang.system import loopback
from madang.system.loopback import free_port
from tests.support.servers import ports


def test_a_port_for_a_child_is_none_that_the_system_hands_out():
    first_handed_out = 32768  # on Linux. macOS begins at 49152
    assert all(1024 <= free_port() < first_handed_out for _ in range(50))


def test_a_port_in_use_is_passed_over(monkeypatch, port):
    monkeypatch.setattr(loopback, "_QUIET_PORTS", [port] * 20)
    assert free_port() == port
    with socket.create_server(("127.0.0.1", port)):
        assert free_port() != port


def test_a_reserved_port_goes_to_no_one_else_while_its_server_is_down(monkeypatch, port):
    monkeypatch.setattr(ports, "free_port", lambda: port)
    with pytest.raises(AssertionError, match="could be reserved"), ports.reserved_port():
        pass
