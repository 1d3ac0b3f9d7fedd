import asyncio
import socket
import subprocess
from pathlib import Path

import aiohttp
import pytest

from madang.config.home import Home
from madang.core.errors import MadangError
from madang.ops.service import GatewayService
from madang.ops.service.systemd import Systemd
from madang.testing import Reply, eventually, needs


@pytest.mark.parametrize("program", ["systemctl", "launchctl"])
async def test_a_service_answers_with_the_shells_key_and_finishes_its_turn_when_stopped(house, manager, program):
    state, told = manager(program), []
    key = house.config["models"]["providers"]["fake"]["apiKey"]
    house.configure(models={"providers": {"fake": {"apiKey": "${FAKE_KEY}"}}})
    house.env |= {"FAKE_KEY": key, "UNRELATED_TOKEN": "not-for-madang"}
    service = GatewayService(house.home, told.append, house.env)
    await service.install()
    first = await service.status()
    assert first["ready"]
    assert first["service"]["pid"] == first["pid"]
    assert state()["enabled"]
    assert (house.home.path / ".env").read_text() == f"FAKE_KEY='{key}'\n"
    assert "FAKE_KEY" in told[0]
    await service.install()
    assert (await service.status())["pid"] == first["pid"]

    house.model.script(Reply("Finished anyway", hold=(release := asyncio.Event())))
    await house.post("A slow one")
    await house.model.wait_for(1)
    stopping = asyncio.create_task(service.stop())

    async def draining():
        async with aiohttp.request("GET", f"{first['url']}/readyz") as response:
            return response.status == 503

    await eventually(draining)
    release.set()
    await stopping
    assert not (await service.status())["running"]
    assert (await house.explain())["text"] == "Finished anyway"

    await service.uninstall()
    assert not Path(first["service"]["file"]).exists()
    assert house.home.config_file.exists()


async def test_restart_replaces_a_gateway_run_by_hand_but_never_for_a_broken_config(house, manager):
    manager("systemctl")
    await house.spawn()
    refused = await house.cli("gateway", "install")
    assert refused.code == 1
    assert "madang gateway restart" in refused.stderr
    house.home.config_file.write_text("{ gateway: ")
    with pytest.raises(MadangError, match="line 1"):
        await GatewayService(house.home, print, house.env).restart()
    house.home.config_file.unlink()
    with pytest.raises(MadangError, match="is gone"):
        await GatewayService(house.home, print, house.env).restart()
    assert house.process.returncode is None

    house.configure()
    status = (await house.cli("gateway", "restart", "--json")).json
    assert await house.process.wait() == 0
    assert status["ready"]
    assert status["service"]["pid"] == status["pid"] != house.process.pid


@pytest.mark.parametrize("program", ["systemctl", "launchctl"])
async def test_a_gateway_that_cannot_start_is_not_reported_as_started(house, manager, program):
    manager(program)
    service = GatewayService(house.home, print, house.env)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        house.configure(gateway={"port": taken.getsockname()[1]})
        with pytest.raises(MadangError, match="did not come up"):
            await service.install()
    assert (await service.status())["service"]["state"] == "failing"


async def test_with_no_manager_or_no_session_nothing_is_written(house, manager):
    with pytest.raises(MadangError, match="neither systemd nor launchd"):
        await GatewayService(house.home, print, house.env).install()
    manager("systemctl")
    (house.folder / "no-session").touch()
    service = GatewayService(house.home, print, house.env)
    with pytest.raises(MadangError, match="no systemd user session"):
        await service.install()
    with pytest.raises(MadangError, match="madang gateway install"):
        await service.start()


def test_systemd_accepts_the_unit_even_with_odd_characters(tmp_path):
    folder = tmp_path / '마당 100% "a" \\ $HOME'
    units = Systemd("unused", Home(folder, folder / "madang.json"), {"HOME": str(tmp_path)})
    assert units.file.name != "madang-gateway.service"  # that name is the usual folder's
    units.file.parent.mkdir(parents=True)
    env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path), "LANG": "C.UTF-8"}

    def verify(unit):
        units.file.write_bytes(unit)
        command = [needs.program("systemd-analyze"), "--user", "verify", str(units.file)]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.returncode, [line for line in done.stderr.splitlines() if "madang" in line]

    unit = units.definition({"MADANG_HOME": str(folder), "PATH": "/a b:/c\nd"})
    assert verify(unit) == (0, [])
    assert verify(unit.replace(b"KillMode", b"KillMood"))[1]
