import asyncio
import json

import pytest
from click.testing import CliRunner

from madang.cli.main import cli


@pytest.fixture
def cron(house):
    """`madang cron ...` on a thread of this process, which saves starting an interpreter each time."""

    async def run(*args, code=0, group="cron"):
        result = await asyncio.to_thread(CliRunner().invoke, cli, [group, *args], env=house.env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    return run


async def test_a_job_from_add_to_rm(house, cron):
    house.write("SOUL.md", "A pirate.")
    await house.start()
    add = ("add", "--name", "아침 brief/1", "--cron", "30 8 1 1 *", "--tz", "asia/seoul", "--message", "<<hi>>")
    assert "go nowhere" in await cron(*add, code=1)
    job = await cron(*add, "--channel", "session", "--model", "fake/small", "--daily-usd", "1", "--json")
    assert job["schedule"] == {"kind": "cron", "expr": "30 8 1 1 *", "tz": "Asia/Seoul"}
    assert job["payload"] == {"kind": "agentTurn", "message": "<<hi>>", "model": "fake/small"}
    assert all(time.endswith("T08:30:00+09:00") for time in job["preflight"]["nextRuns"])
    dry = await cron("run", job["name"], "--dry-run")
    assert "SOUL.md" in dry
    assert "<<hi>>" in dry
    assert not house.model.requests
    edited = await cron("edit", job["id"][:6], "--cron", "0 9 1 1 *", "--model", "", "--no-deliver", "--json")
    assert (edited["schedule"]["tz"], edited["deliversTo"]) == ("Asia/Seoul", "nobody")
    assert "model" not in edited["payload"]
    assert "ack:hi" in await cron("run", job["id"])
    assert not (await cron("disable", job["id"], "--json"))["enabled"]
    assert "disabled" in await cron("list")
    await cron("enable", job["id"])
    (listed,) = (await cron("list", "--json"))["jobs"]
    assert listed["state"]["lastRunStatus"] == "ok"
    assert listed["state"]["nextRunAtMs"]
    assert "HEARTBEAT.md is missing" in await cron("run", "heartbeat-main")
    assert "from the config" in await cron("rm", "heartbeat-main", code=1)
    assert (await cron("status", "--json"))["ok"]
    await cron("rm", job["id"])
    assert "ack:hi" in await cron("runs", job["name"])
    assert "no job" in await cron("get", job["id"], code=1)


async def test_with_no_gateway(house, cron):
    assert "No gateway" in await cron(
        "add", "--name", "j", "--every", "1h", "--command", "echo hi; exit 4", "--no-deliver"
    )
    assert "hi" in (await cron("run", "j", "--json", code=1))["error"]
    assert "in the past" in await cron("add", "--at", "2001-01-01", "--system-event", "x", code=1)
    assert "only one of" in await cron("add", "--at", "1h", "--every", "1h", "--message", "x", code=2)
    assert "not a length of time" in await cron("add", "--every", "often", "Water the plants", code=2)
    next_ = ("next", "--cron", "30 2 * * *", "--tz", "America/New_York", "--after", "2027-03-14T00:00", "--count", "1")
    assert await cron(*next_, "--json") == ["2027-03-14T03:00:00-04:00"]


async def test_openclaws_short_form_and_other_names(house, cron):
    await house.start()
    for words, kind in (("0 7 * * *", "cron"), ("every 1h", "every"), ("20m", "at")):
        job = await cron("create", words, "Brief me.", "--deliver", "--channel", "session", "--json")
        assert (job["schedule"]["kind"], job["payload"]["message"]) == (kind, "Brief me.")
    assert job["id"] in await cron("show", job["id"])
    assert "Removed" in await cron("delete", job["id"])
    hourly = ("add", "--every", "1h", "--no-deliver")
    told = await cron(*hourly, "--message", "x", "--tools", "group:fs,web_serch")
    assert told.count("No tool") == 1
    assert 'Did you mean "web_search"' in told
    assert "model does not go with" in await cron(*hourly, "--command", "ls", "--model", "x", code=1)
    assert "does not exist" in await cron(*hourly, "--script", "missing.py", code=2)
    assert "in quotes" in await cron("add", "--at", "20m", "--message", "Brief", "me", code=2)
    assert "--every" in await cron("add", "--every", "often", "--message", "x", code=2)


async def test_system_pauses_a_heartbeat_and_gives_it_events(house, cron, timed):
    house.write("HEARTBEAT.md", "- Look.")
    await timed.start()
    assert "paused" in await cron("heartbeat", "disable", group="system")
    await cron("event", "--text", "<<parcel>>", group="system")
    await timed.restart(timed.clock.now())
    await timed.after(minutes=30)
    assert not house.model.requests
    assert "heartbeat.paused" in await timed.findings()
    await cron("heartbeat", "enable", group="system")
    await timed.after(minutes=30)
    await timed.last("heartbeat-main", status="ok")
    assert "ack:parcel" in await cron("heartbeat", "last", group="system")
