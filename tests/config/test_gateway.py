"""What the config means to a real gateway."""

import json

import pytest

from madang.channels.policy.pairing import PairingRequest, Pairings, admit
from madang.config.report import ConfigError
from madang.config.running import last_good
from madang.config.running.pidfile import presence
from madang.testing.household import TOKEN


async def test_a_gateway_does_not_start_on_a_broken_config(house):
    house.home.config_file.write_text("{\n  gateway: { port: 0 }\n  session: {}\n}")
    ended = await house.cli("gateway", "run")
    assert ended.code == 1
    assert "line 3" in ended.stderr
    assert "Traceback" not in ended.stderr


async def test_an_unsupported_way_to_sign_in_closes_the_api_even_to_the_token(house):
    await house.start()
    async with house.http.get(f"{house.url}/v1/models") as response:
        assert response.status == 200
    house.configure(gateway={"auth": {"mode": "password", "token": TOKEN}})
    await house.services.config.refresh()
    async with house.http.get(f"{house.url}/v1/models") as response:
        assert response.status >= 400


async def test_commands_go_on_with_the_last_good_config_of_a_running_gateway(house):
    home, secret = house.home.path, "sk-only-in-the-env-file"
    (home / ".env").write_text(f"FAKE_KEY={secret}\n")
    (home / "people.json5").write_text("{ main: { default: true }, coach: {} }")
    house.configure(agents={"entries": {"$include": "people.json5"}})
    await house.start()
    house.home.config_file.write_text("{ agents: ")
    (home / "people.json5").unlink()

    answered = await house.cli("agent", "--agent", "coach", "-m", "hello", "--json")
    assert (answered.code, answered.json["agentId"]) == (0, "coach")
    assert answered.stderr.count("The config on disk is broken") == 1
    assert "line 1" in answered.stderr
    listed = await house.cli("agents", "list", "--json")
    assert listed.code == 0
    assert "coach" in listed.stdout
    assert "is broken" in listed.stderr
    checked = await house.cli("config", "validate")
    assert checked.code == 1
    assert "never closed" in checked.stderr
    holders = [file.name for file in house.folder.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]
    assert holders == [".env"]

    await house.stop()
    alone = await house.cli("explain")
    assert alone.code == 1
    assert "never closed" in alone.stderr
    assert "last good" not in alone.stderr


async def test_no_command_puts_a_new_config_in_place_of_one_that_a_gateway_runs_on(house):
    await house.start()
    house.home.config_file.unlink()
    answered = await house.cli("agent", "-m", "hello")
    assert answered.code == 0
    assert "is gone" in answered.stderr
    edited = await house.cli("config", "set", "budget.dailyUsd", "1")
    assert edited.code == 1
    assert "is gone" in edited.stderr
    assert not house.home.config_file.exists()
    for words in (("config", "validate"), ("doctor",)):  # the defaults are not what applies
        checked = await house.cli(*words)
        assert checked.code == 1
        assert "is gone" in checked.stdout + checked.stderr


async def test_a_pairing_does_not_replace_an_owner_whom_only_the_broken_config_names(house):
    services = await house.start()
    pairings = Pairings(services.store.records, services.clock)
    request = PairingRequest("telegram", "default", "8", "A friend", "8", 0, "ABCD2345")
    last_good_one = services.config.current
    house.configure(commands={"ownerAllowFrom": {"telegram": "7"}})
    written = house.home.config_file.read_text()
    with pytest.raises(ConfigError, match="ownerAllowFrom"):
        await admit(last_good_one, services.store, pairings, request, guest=False)
    assert house.home.config_file.read_text() == written
    assert not await pairings.is_paired("telegram:default", "8")

    house.configure(commands={"ownerAllowFrom": ["telegram:7"]})  # mended, and not yet reloaded
    written = house.home.config_file.read_text()
    assert not await admit(last_good_one, services.store, pairings, request, guest=False)
    assert house.home.config_file.read_text() == written
    assert await pairings.is_paired("telegram:default", "8")


@pytest.mark.parametrize(("holder", "status"), [("command", 200), ("api", 403), ("stranger", 401)])
async def test_the_last_good_config_is_lent_only_to_who_can_read_the_state_folder(house, holder, status):
    await house.start()
    token = {"command": presence(house.home).token, "api": TOKEN, "stranger": ""}[holder]
    async with house.http.get(house.url + last_good.ROUTE, headers={"Authorization": f"Bearer {token}"}) as response:
        assert (response.status, TOKEN in json.dumps(await response.json())) == (status, status == 200)
