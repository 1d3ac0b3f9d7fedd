"""A run that meets a lost network is tried again while that is of use."""

import pytest

from madang.cli.output import when
from madang.testing import Reply, eventually

DAILY = {"expr": "0 7 * * *"}
TO_MAIN = {"mode": "announce", "channel": "session"}
CUT = Reply("never whole", cut_after=0)


@pytest.fixture
async def offline(timed, house):
    """Every connection to the model drops, until `responder` is taken away."""
    house.configure(models={"providers": {"fake": {"maxRetries": 0}}})
    house.model.responder = lambda _: CUT
    await timed.start()
    return timed


@pytest.mark.parametrize("minutes_offline", [0, 12])
async def test_a_daily_job_runs_once_the_network_is_back(offline, minutes_offline):
    job = await offline.add({"message": "<<brief>>"}, DAILY, delivery=TO_MAIN)
    await offline.after(hours=9)
    for _ in range(minutes_offline):
        await offline.after(minutes=1)
    offline.model.responder = None
    for _ in range(3):
        await offline.after(minutes=10)

    assert await offline.sent() == ["ack:brief"]
    assert (await offline.jobs.preview(await offline.jobs.get(job.id)))["nextRuns"][0] == "2027-01-05T07:00:00+00:00"


async def test_a_retry_outlives_a_restart(offline):
    job = await offline.add({"message": "<<brief>>"}, DAILY)
    await offline.after(hours=7)
    offline.model.responder = None
    await offline.restart(offline.clock.now() + 30)
    await offline.last(job.id, status="ok")


async def test_a_heartbeat_is_retried(offline, house):
    house.write("HEARTBEAT.md", "- <<look>>")
    await offline.after(minutes=30)
    offline.model.responder = None
    await offline.after(seconds=30)
    assert (await offline.jobs.history("heartbeat-main"))[0]["status"] == "ok"


async def test_retries_end_before_the_next_time_and_no_outage_disables_a_job(offline):
    job = await offline.add({"message": "x"}, {"every": "2m"})
    for _ in range(11 * 4 + 3):
        await offline.after(seconds=30)
    runs = await offline.jobs.history(job.id, 100)
    assert len(runs) == 22
    assert max(run["lateMs"] for run in runs) == 30_000
    assert (await offline.jobs.get(job.id)).spec.enabled
    assert len(await offline.sent("notice")) == 1


async def test_a_run_that_has_acted_goes_on_and_is_not_begun_again(offline):
    offline.model.script(Reply(calls=[("write", {"path": "paid.txt", "content": "paid"})]))
    job = await offline.add({"message": "Pay the rent."}, DAILY)
    await offline.after(hours=7)
    offline.model.responder = None
    await offline.after(seconds=30)

    assert (await offline.jobs.history(job.id))[0]["status"] == "ok"
    request = offline.model.requests[-1]
    assert "paid.txt" in request.tool_results[0]
    assert "do not repeat" in request.asked


async def test_a_run_whose_acts_left_the_history_is_not_repeated(offline):
    offline.model.script(Reply(calls=[("write", {"path": "paid.txt", "content": "paid"})]))
    job = await offline.add({"message": "Pay the rent."}, DAILY, sessionTarget="main")
    await offline.after(hours=7)
    await offline.after(minutes=5)
    assert len(await offline.jobs.history(job.id)) == 1
    assert len(await offline.sent("notice")) == 1


async def test_a_reminder_that_gives_up_quotes_its_text(offline):
    await offline.add({"message": "Remind me to collect Jun from the clinic."}, {"at": "1h"}, name="reminder")
    for _ in range(11):
        await offline.after(hours=1)
    (notice,) = await offline.sent("notice")
    assert "> Remind me to collect Jun from the clinic." in notice


@pytest.mark.parametrize(("rest", "runs"), [("", 2), (" && true", 1)])
async def test_only_a_lone_client_that_never_reached_its_host_is_run_again(offline, house, rest, runs):
    curl = house.write("bin/curl", "#!/bin/sh\necho 'curl: (6) Could not resolve host: example.org' >&2\nexit 6\n")
    curl.chmod(0o755)
    job = await offline.add({"command": f"{curl} example.org{rest}"}, DAILY)
    await offline.after(hours=7)
    await offline.after(seconds=30)
    assert len(await offline.jobs.history(job.id)) == runs


async def test_a_reminder_that_cannot_be_delivered_is_quoted(chat, timed, house):
    await timed.add({"text": "Collect Jun."}, {"at": "1h"}, name="reminder", delivery={"mode": "announce"})
    house.configure(channels={"slack": {"accounts": {"default": {"enabled": False}}}})
    await timed.after(hours=1)
    assert "> Collect Jun." in (await eventually(lambda: timed.sent("notice")))[0]


async def test_a_webhooks_run_waits_for_the_network(offline, house):
    token = "hook-token-0123456789"
    house.configure(hooks={"enabled": True, "token": token})
    await offline.tick()
    body = {"message": "Look.", "waitForCompletion": True}
    await house.http.post(f"{house.url}/hooks/agent", json=body, headers={"Authorization": f"Bearer {token}"})
    offline.model.responder = lambda _: "The build broke."

    async def sent():
        await offline.tick(seconds=30)
        return await offline.sent()

    assert await eventually(sent) == ["The build broke."]


async def test_the_list_shows_when_a_reminder_is_tried_again(offline, house):
    await offline.add({"message": "Remind me."}, {"at": "1h"}, name="reminder")
    await offline.after(hours=1)
    row = (await house.cli("cron", "list")).stdout.splitlines()[1]
    assert f"retry {when(offline.clock.now() + 30)}" in row
    assert "It is tried again in" in row
