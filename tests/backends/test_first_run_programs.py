"""Finding the Copilot CLI, and what the doctor says of it and of Claude on ACP."""

import sys

from madang.models.detect import detect
from madang.testing.backends import copilot_env, program, use_backend

# Signing in takes GitHub itself, so this gives the answer that the SDK's GetAuthStatusResponse describes.
SIGNED_IN = r"""
import sys
body = '{"jsonrpc": "2.0", "id": 0, "result": {"isAuthenticated": true, "authType": "user"}}'
print(f"Content-Length: {len(body)}\r\n\r\n{body}", end="", flush=True)
sys.stdin.read()
"""


async def findings(house):
    found = (await house.cli("doctor", "--json")).json["findings"]
    return {each["id"]: each["fix"] for each in found if each["id"].startswith("cli.")}


async def test_a_copilot_counts_only_when_it_is_signed_in(house):
    (folder := house.folder / "bin").mkdir()
    copilot = folder / "copilot"
    offline = " ".join(f"{name}={value}" for name, value in copilot_env(house).items())
    copilot.write_text(f'#!/bin/sh\n{offline} exec {program("copilot")} "$@"\n')
    copilot.chmod(0o755)
    house.env["PATH"] = str(folder)
    house.configure(agents={"defaults": {"model": "github-copilot/gpt-4.1"}})

    assert await detect(house.env) is None
    assert "copilot login" in (await findings(house))["cli.login"]

    copilot.write_text(f"#!{sys.executable}{SIGNED_IN}")
    assert (await detect(house.env)).model == "github-copilot/default"


async def test_the_doctor_names_a_model_that_claude_on_acp_does_not_offer(house):
    use_backend(house, "acp")
    house.configure(agents={"entries": {"main": {"model": "fake/model"}}})

    assert "acp/default" in (await findings(house))["cli.model"]
