"""What start-up does to be quick changes nothing that a program can see."""

import dataclasses
import itertools
import os
import subprocess
import sys

import pytest
import trustme


def declared(decorate):
    @decorate
    class Value:
        name: str
        size: float = 0
        secret: str = dataclasses.field(default="", repr=False)
        note: str = dataclasses.field(default="", compare=False)

    @decorate
    class Narrower(Value):
        pass

    @decorate
    class Empty:
        pass

    given = [("a",), ("a", 0.0), ("b",), ("a", 1), ("a", 0, "key"), ("a", 0, "", "aside")]
    return [*(Value(*each) for each in given), Narrower("a"), Empty(), Empty(), ("a", 0, "")]


def test_a_value_behaves_as_a_frozen_dataclass():
    def seen(values):
        pairs = [(one == other, one != other) for one, other in itertools.product(values, repeat=2)]
        return pairs, len(set(values)), list(map(repr, values))

    ours = declared(frozen)
    assert seen(ours) == seen(declared(dataclasses.dataclass(frozen=True, slots=True)))
    assert dataclasses.replace(ours[0], name="b") == ours[2]
    with pytest.raises(dataclasses.FrozenInstanceError):
        ours[0].name = "b"


def test_the_systems_certificates_are_trusted_once_the_gateway_is_imported(tmp_path):
    trustme.CA(organization_name="Own Authority").cert_pem.write_to_path(tmp_path / "ca.pem")
    program = "import madang.app; from aiohttp import connector; print(connector._SSL_CONTEXT_VERIFIED.get_ca_certs())"
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    assert "Own Authority" in subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
