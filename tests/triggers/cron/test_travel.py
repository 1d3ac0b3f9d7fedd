"""The host's time zone changes under a running gateway."""

import time
import zoneinfo
from pathlib import Path

import pytest

from madang.ops.schedules import check_job_zones
from madang.spending.limits import day_of
from madang.triggers.cron.preview import next_runs


@pytest.fixture
def travel(house, monkeypatch):
    """Points the host's zone file at a zone, as the system's settings do. It starts in Seoul, at 09:00."""
    link = house.folder / "localtime"

    def to(name):
        link.unlink(missing_ok=True)
        link.symlink_to(next(path for root in zoneinfo.TZPATH if (path := Path(root, name)).exists()))

    to("Asia/Seoul")
    house.env["TZ"] = f":{link}"
    with monkeypatch.context() as patch:
        patch.setenv("TZ", house.env["TZ"])
        yield to
    time.tzset()


async def next_run(timed, job):
    return next_runs(timed.services.config.current, await timed.jobs.get(job if isinstance(job, str) else job.id))[0]


async def test_all_that_reads_the_clock_takes_the_new_zone(timed, house, travel):
    await timed.start()
    await house.say("Hello.")
    assert "2027-01-04 09:00 KST" in house.model.requests[-1].asked
    travel("America/New_York")

    job = await timed.add({"message": "x"}, {"expr": "0 7 * * *"})
    assert await next_run(timed, job) == "2027-01-04T07:00:00-05:00"
    await house.say('[[tool memory_note {"text": "The hotel is the Plaza."}]]')
    assert "2027-01-03 19:00 EST" in house.model.requests[-1].asked
    assert list(house.workspace.rglob("2027-01-03*.md"))
    assert day_of(timed.services.config.current, timed.clock.now()) == "2027-01-03"
    await timed.tick()
    assert await next_run(timed, "sweep-main") == "2027-01-04T03:00:00-05:00"


async def test_a_job_that_named_no_zone_keeps_its_time_of_day_and_the_others_their_zone(timed, travel):
    await timed.start()
    plain = await timed.add({"message": "x"}, {"expr": "0 7 * * *"})
    hourly = await timed.add({"message": "x"}, {"expr": "0 * * * *"})
    named = await timed.add({"message": "x"}, {"expr": "0 7 * * *", "tz": "Asia/Seoul"})
    await timed.jobs.update(plain.id, {"name": "edited"})
    travel("Europe/London")
    await timed.tick()

    assert await next_run(timed, plain) == "2027-01-05T07:00:00+00:00"  # that of the 4th was over in Seoul
    assert await next_run(timed, hourly) == "2027-01-04T01:00:00+00:00"
    assert await next_run(timed, named) == "2027-01-05T07:00:00+09:00"

    await timed.jobs.update(named.id, {"schedule": {"tz": None}})
    await timed.house.stop()
    travel("Europe/Paris")
    await timed.start()
    assert (await next_run(timed, named)).endswith("T07:00:00+01:00")


async def test_a_time_of_day_that_the_journey_passed_over_runs_late(timed, travel):
    travel("Europe/London")
    await timed.start()
    job = await timed.add({"message": "x"}, {"expr": "0 7 * * *"})
    travel("Asia/Seoul")
    await timed.after()
    assert len(await timed.jobs.history(job.id)) == 1


async def test_a_heartbeat_that_waits_for_its_hours_starts_when_they_have_come(timed, house, travel):
    travel("Europe/London")
    house.configure(agents={"defaults": {"heartbeat": {"activeHours": {"start": "08:00", "end": "22:00"}}}})
    house.write("HEARTBEAT.md", "- Look.")
    await timed.start()
    await timed.after(minutes=30)
    assert not house.model.requests
    travel("Asia/Seoul")
    await timed.tick()
    await timed.after(minutes=30)
    assert house.model.requests


async def test_a_time_typed_on_the_command_line_is_the_users(timed, house, travel):
    await timed.start()
    await house.cli("cron", "add", "--at", "2099-01-01T09:00", "--message", "x", "--no-deliver")
    (job,) = await timed.jobs.all()
    assert await next_run(timed, job) == "2099-01-01T09:00:00+09:00"


async def test_the_doctor_finds_an_older_job_that_stayed_behind(timed, house, travel):
    await timed.start()
    job = await timed.add({"message": "x"}, {"expr": "0 7 * * *"})
    added = ',"host_zone":"Asia/Seoul","zone_chosen":true'
    await timed.services.store.db.transact(lambda tx: tx.run("UPDATE jobs SET body = REPLACE(body, ?, '')", added))
    travel("Europe/London")
    (finding,) = await check_job_zones(timed.services.config.current, timed.services.store)
    assert f'madang cron edit {job.id} --tz ""' in finding.fix

    await house.cli("cron", "edit", job.id, "--tz", "")
    assert await next_run(timed, job) == "2027-01-04T07:00:00+00:00"
    assert await check_job_zones(timed.services.config.current, timed.services.store) == []
