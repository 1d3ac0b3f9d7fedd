"""A command that unattended work is refused reaches the owner, whatever the model replies."""

import json
import re

import pytest

from madang.tasks import TaskLedger
from madang.testing import Reply, eventually
from madang.testing.backends import use_backend


def touch(name="made", tool="exec"):
    return f"[[tool {tool} {json.dumps({'command': f'touch {name}'})}]]"


async def offers(timed):
    return [text for text in await timed.sent("notice") if "/approve" in text]


def id_in(text):
    return re.search(r"/approve (\w+)", text)[1]


async def test_a_heartbeat_that_says_all_is_well_is_told_once_and_can_be_allowed_in_the_chat(chat, timed, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    house.write("HEARTBEAT.md", f"- {touch()}")
    house.model.responder = lambda request: "HEARTBEAT_OK" if request.calls_made else None
    for _ in range(2):
        await timed.after(minutes=30)

    (notice,) = await offers(timed)
    assert "touch made" in notice
    await chat.sees("touch made")
    runs = await timed.jobs.history("heartbeat-main")
    assert [run["status"] for run in runs] == ["error", "error"]
    assert "touch made" in runs[0]["error"]
    assert (await house.explain())["status"] == "refused"
    assert "touch made" in (await timed.findings())["unattended.refused"]

    await chat.service.say("default", "ann", f"/approve {id_in(notice)} always")
    await chat.sees("Allowed from now on")
    await timed.after(minutes=30)
    assert (house.workspace / "made").exists()
    await timed.last("heartbeat-main", status="ok")
    assert "unattended.refused" not in await timed.findings()


@pytest.mark.parametrize("mode", ["ask", "allowlist"])
async def test_a_restart_tells_no_more_and_the_command_line_allows_it(timed, house, mode):
    house.configure(tools={"exec": {"mode": mode}})
    await timed.start()
    job = await timed.add({"message": touch()})
    await timed.after(hours=1)
    await timed.restart(timed.clock.now() + 3600)
    await timed.quiet()
    (notice,) = await offers(timed)
    assert len(await timed.jobs.history(job.id)) == 2
    assert (await TaskLedger(timed.services.store).recent(kind="cron"))[0]["state"] == "refused"

    command = re.search(r"`madang (approvals allow .*?)`", notice)[1]
    assert (await house.cli(*command.split())).code == 0
    await timed.after(hours=1)
    assert (house.workspace / "made").exists()


async def test_once_covers_one_run_and_a_denial_stands(timed, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    await timed.start()
    await timed.add({"message": touch()})
    await timed.after(hours=1)
    await house.say(f"/approve {id_in((await offers(timed))[0])} once")
    await timed.after(hours=1)
    (house.workspace / "made").unlink()

    await timed.after(hours=1)
    await house.say(f"/approve {id_in((await offers(timed))[1])} deny")
    await timed.after(hours=1)
    assert not (house.workspace / "made").exists()
    assert len(await offers(timed)) == 2
    assert await timed.findings() == {}


async def test_the_allowlist_settles_an_offer(timed, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    await timed.start()
    await timed.add({"message": touch()})
    await timed.after(hours=1)
    assert "unattended.refused" in await timed.findings()
    house.configure(tools={"exec": {"allowlist": ["touch"]}})
    await timed.after(hours=1)
    assert await timed.findings() == {}


async def test_a_command_that_differs_each_time_neither_nags_nor_disables_the_job(timed, house):
    house.configure(tools={"exec": {"mode": "ask"}})

    def reply(request):
        call = ("exec", {"command": f"touch {len(house.model.requests)}"})
        return "FAILED: it was refused" if request.calls_made else Reply(calls=[call])

    house.model.responder = reply
    await timed.start()
    job = await timed.add({"message": "Do it."})
    for _ in range(11):
        await timed.after(hours=1)
    assert len(await timed.sent("notice")) == 3
    assert (await timed.jobs.get(job.id)).spec.enabled


async def test_a_job_that_runs_once_is_kept_until_its_command_is_allowed(timed):
    timed.house.configure(tools={"exec": {"mode": "ask"}})
    await timed.start()
    job = await timed.add({"message": touch()}, {"at": "1h"})
    await timed.after(hours=1)
    assert f"madang cron run {job.id}" in (await timed.jobs.get(job.id)).state.problem


async def test_a_command_that_the_config_forbids_is_told_once_with_the_setting(timed, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    house.configure(tools={"deny": ["exec"]})
    await timed.start()
    job = await timed.add({"message": touch()})
    for _ in range(2):
        await timed.after(hours=1)
    (notice,) = await timed.sent("notice")
    assert "touch made" in notice
    assert "tools.deny" in notice
    await timed.last(job.id, status="error")
    assert "cron.refused" in await timed.findings()


async def test_a_webhooks_refused_command_is_told(timed, house):
    token = "hook-token-0123456789"
    house.configure(hooks={"enabled": True, "token": token}, tools={"outside": {"alsoAllow": ["exec"]}})
    house.model.script(Reply(calls=[("exec", {"command": "touch made"})]), "NO_REPLY")
    await timed.start()
    await house.http.post(
        f"{house.url}/hooks/agent", json={"message": "Go."}, headers={"Authorization": f"Bearer {token}"}
    )
    assert "touch made" in (await eventually(lambda: offers(timed)))[0]


@pytest.mark.parametrize("backend", ["claude-cli", "acp"])
async def test_a_backends_own_shell(timed, house, backend):
    house.configure(tools={"exec": {"mode": "ask"}})
    use_backend(house, backend, tools=["Bash"])
    await timed.start()
    job = await timed.add({"message": touch(tool="Bash")})
    await timed.after(hours=1)
    await timed.last(job.id, status="error")
    await house.say(f"/approve {id_in((await offers(timed))[0])} always")
    await timed.after(hours=1)
    await timed.last(job.id, status="ok")
    assert list(house.folder.rglob("made"))


async def test_the_model_learns_that_the_owner_has_been_offered_to_allow_it(timed, house):
    house.configure(tools={"exec": {"mode": "ask"}})
    await timed.start()
    await timed.add({"message": touch()})
    await timed.after(hours=1)
    (notice,) = await offers(timed)
    result = str(house.model.requests[-1].body["messages"][-1])
    assert f"already been offered `/approve {id_in(notice)}`" in result
    assert "tools.exec.mode" not in result
