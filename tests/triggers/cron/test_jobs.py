import asyncio

import pytest

from madang.core.errors import MadangError
from madang.core.identity import SessionKey
from madang.testing import eventually
from madang.testing.clock import moment
from madang.testing.model_server import Reply
from madang.triggers.cron.job import Creator
from madang.triggers.cron.scheduler import Scheduler

TO_SESSION = {"channel": "session"}


async def test_the_zone_is_stored_and_a_restart_keeps_the_next_run(timed):
    timed.house.configure(agents={"defaults": {"userTimezone": "Asia/Seoul"}})
    await timed.start()
    job = await timed.add({"message": "<<brief>>"}, {"expr": "0 6 * * *"})
    timed.house.configure(agents={"defaults": {"userTimezone": "Europe/Paris"}})
    await timed.restart("2027-01-04T17:20+09:00")
    assert (await timed.jobs.get(job.id)).state.next_due == moment("2027-01-05T06:00+09:00")
    await eventually(lambda: timed.clock.alarms)
    timed.clock.set("2027-01-05T06:00+09:00")  # the scheduler wakes by itself
    assert (await timed.last(job.id, status="ok"))["summary"] == "ack:brief"
    assert len(timed.model.requests) == 1


@pytest.mark.parametrize(("skip", "status"), [(False, "ok"), (True, "skipped")])
async def test_runs_missed_while_down_become_one(timed, skip, status):
    timed.house.configure(cron={"skipMissedJobs": skip})
    await timed.start()
    hourly, once = await timed.add({"text": "tick"}), await timed.add({"text": "tea"}, {"at": "20m"})
    await timed.restart("2027-01-04T05:30Z")
    await timed.quiet()
    assert [(run["status"], run["missed"]) for run in await timed.jobs.history(hourly.id)] == [(status, 4)]
    assert [run["status"] for run in await timed.jobs.history(once.id)] == ["ok"]
    assert [(job.id, job.state.next_due) for job in await timed.jobs.all()] == [
        (hourly.id, moment("2027-01-04T06:00Z"))
    ]


async def test_a_run_never_overlaps_and_slots_do_not_hold_up_reminders(timed):
    timed.house.configure(cron={"maxConcurrentRuns": 1})
    await timed.start()
    slow = await timed.add({"message": "slow"})
    other = await timed.add({"message": "other"}, {"at": "90m"})
    reminder = await timed.add({"text": "tea"}, {"at": "100m"})
    timed.model.gate.clear()
    await timed.tick(hours=1)
    await timed.tick(hours=1)
    await timed.last(reminder.id, status="ok")
    assert [run["status"] for run in await timed.jobs.history(slow.id)] == ["skipped", "running"]
    assert not await timed.jobs.history(other.id)
    timed.model.gate.set()
    assert (await timed.last(other.id, status="ok"))["lateMs"] == 30 * 60_000


async def test_schedulers_that_race_fire_once(timed):
    await timed.start()
    jobs = [await timed.add({"text": f"n{n}"}) for n in range(5)]
    timed.clock.advance(hours=1)
    await asyncio.gather(*(Scheduler(timed.services, timed.jobs).catch_up() for _ in range(4)))
    await timed.quiet()
    assert sorted(run["jobId"] for run in await timed.jobs.history()) == sorted(job.id for job in jobs)
    assert len(await timed.services.store.runs.recent(trigger="cron")) == 5


async def test_a_system_event_calls_no_model_and_the_next_turn_knows_it(timed):
    await timed.start()
    await timed.add({"text": "The parcel came."}, {"at": "5m"}, delivery=None)
    await timed.after(minutes=5)
    assert not timed.model.requests
    await timed.house.say("anything new?")
    assert "The parcel came." in timed.model.requests[0].text


async def test_sessions_and_standing_orders(timed):
    timed.house.configure(agents={"defaults": {"bootstrapMaxChars": 1000}})
    timed.house.write(
        "AGENTS.md", "filler " * 900 + "\n## Standing orders\nNever book flights.\n## Rest\n" + "x " * 900
    )
    timed.house.write("SOUL.md", "Speak like a pirate.")
    await timed.start()
    await timed.house.say("said-in-main")
    for target in ("main", "isolated", "session:diary"):
        await timed.add({"message": f"<<{target}>>", "lightContext": target == "isolated"}, sessionTarget=target)
    await timed.after(hours=1)
    await timed.after(hours=1)
    second = {tag: [r for r in timed.model.requests if f"<<{tag}" in r.asked][1] for tag in ("main", "iso", "session")}
    assert [("said-in-main" in r.text, "ack:" in r.text, "pirate" in r.text) for r in second.values()] == [
        (True, True, True),
        (False, False, False),
        (False, True, True),
    ]
    assert all("Never book flights." in r.system and "unattended" in r.system for r in second.values())


async def test_failures_alert_once_back_off_and_recover(timed):
    await timed.start()
    job = await timed.add({"message": "check"}, {"every": "1m"})
    timed.model.script(*["FAILED: the site is down"] * 3)
    for _ in range(3):
        await timed.after(minutes=1)
    assert (await timed.jobs.get(job.id)).state.next_due == timed.clock.now() + 300
    assert "the site is down" in (await timed.findings())["cron.failing"]
    await timed.after(minutes=5)
    failed, recovered = await timed.sent()
    assert "the site is down" in failed
    assert "works again" in recovered
    assert not await timed.findings()


async def test_a_job_whose_model_never_answers_fails_and_the_owner_is_told(timed):
    await timed.start()
    job = await timed.add({"message": "check", "timeoutSeconds": 0.05}, {"at": "1m"})
    timed.model.gate.clear()
    for _ in range(4):
        assert not await timed.sent()
        await timed.after(minutes=5)
    assert [run["status"] for run in await timed.jobs.history(job.id)] == ["error"] * 4
    assert (await timed.jobs.get(job.id)).to_json()["state"]["autoDisabled"]
    (alert,) = await timed.sent()
    assert "took too long" in alert


@pytest.mark.parametrize("enabled", [True, False])
async def test_trying_a_one_shot_job_by_hand_does_not_use_it_up(timed, enabled):
    await timed.start()
    job = await timed.add({"text": "tea"}, {"at": "1h"}, enabled=enabled)
    await timed.jobs.run(job.id)
    await timed.quiet()
    after = await timed.jobs.get(job.id)
    assert (after.state.last_status, after.state.next_due) == ("ok", job.state.next_due)


async def test_a_command_cut_off_by_a_restart_is_not_repeated(timed):
    await timed.start()
    job, marks = await timed.add({"command": "echo x >> marks; sleep 600"}), timed.house.workspace / "marks"
    await timed.tick(hours=1)
    await eventually(lambda: marks.exists() and marks.read_text())
    await timed.restart(timed.clock.now())
    assert "outcome is unknown" in (await timed.last(job.id, status="error"))["error"]
    assert marks.read_text() == "x\n"


async def test_ten_failures_disable_a_job(timed):
    await timed.start()
    job = await timed.add({"command": "echo broken >&2; exit 3"})
    for _ in range(11):
        await timed.after(hours=1)
    assert len(await timed.jobs.history(job.id)) == 10
    first, last = await timed.sent()
    assert "broken" in first
    assert "disabled after 10" in last
    assert (await timed.jobs.update(job.id, {"enabled": True})).state.next_due == timed.clock.now() + 3600


async def test_commands_and_scripts_need_no_model(timed):
    timed.house.write("stock.txt", "7 apples")
    await timed.start()
    await timed.add(
        {"command": "tr a-z $UP", "input": "quiet", "env": {"UP": "A-Z"}}, {"at": "1m"}, delivery=TO_SESSION
    )
    source = (
        "state['n'] = state.get('n', 0) + 1\n"
        "try: tools.write(path='x', content='x')\n"
        "except ToolError: notify(f\"{state['n']}: {tools.read(path='stock.txt')}\")"
    )
    await timed.add({"script": source, "toolsAllow": ["read"]}, delivery=TO_SESSION)
    for minutes in (1, 59, 60):
        await timed.after(minutes=minutes)
    shouted, first, second = await timed.sent()
    assert shouted == "QUIET"
    assert "7 apples" in first
    assert second.startswith("2: ")
    assert not timed.model.requests
    assert not (timed.house.workspace / "x").exists()


async def test_a_job_may_remove_itself_and_nothing_else(timed):
    await timed.start()
    other = await timed.add({"text": "x"}, {"every": "1d"})
    job = await timed.add({"message": "watch"}, delivery=TO_SESSION)
    more = {"schedule": {"every": "1h"}, "payload": {"text": "x"}}
    calls = [{"action": "add", "job": more}, {"action": "remove", "jobId": other.id}, {"action": "remove"}]
    timed.model.script(*(Reply(calls=[("cron", call)]) for call in calls), "It has shipped.")
    await timed.after(hours=1)
    assert ["only itself" in text for text in timed.model.requests[-1].tool_results] == [True, True, False]
    assert [each.id for each in await timed.jobs.all()] == [other.id]
    assert await timed.last(job.id, status="ok")
    assert await timed.sent() == ["It has shipped."]


async def test_keyed_jobs_are_kept_in_step(timed):
    await timed.start()
    water = {"schedule": {"every": "1h"}, "payload": {"text": "water"}}
    shell = {"schedule": "0 9 * * *", "payload": {"command": "touch x"}, "delivery": {"mode": "none"}}
    refused = await timed.jobs.keep("file:", {"a": water, "b": water, "c": shell}, Creator.of_file())
    assert list(refused) == ["c"]
    assert "approval" in refused["c"]
    await timed.jobs.update("file:b", {"enabled": False})
    before = await timed.jobs.get("file:a")
    timed.clock.advance(minutes=10)
    await timed.jobs.keep("file:", {"a": water | {"payload": {"text": "drink"}}, "b": water}, Creator.of_file())
    after = await timed.jobs.get("file:a")
    assert (after.id, after.state.next_due, after.spec.text) == (before.id, before.state.next_due, "drink")
    assert not (await timed.jobs.get("file:b")).spec.enabled
    await timed.jobs.keep("file:", {})
    assert not await timed.jobs.all()


async def test_an_imported_job_that_cannot_deliver_is_kept_disabled(timed):
    await timed.start()
    given = {"schedule": "0 9 * * *", "payload": {"message": "x"}, "delivery": {"channel": "telegram", "to": "5"}}
    job = await timed.jobs.put("import:1", given, keep_refused=True)
    assert not job.spec.enabled
    assert "not set up" in job.state.problem
    for attempt in (timed.jobs.run(job.id), timed.jobs.update(job.id, {"enabled": True})):
        with pytest.raises(MadangError, match="not set up"):
            await attempt
    assert (await timed.jobs.update(job.id, {"enabled": True, "delivery": TO_SESSION})).state.next_due


async def test_the_nightly_sweep_runs_only_with_new_notes(timed):
    await timed.start()
    await timed.after(hours=3)
    assert not timed.model.requests
    timed.house.write("memory/2027-01-04.md", "- Ann is allergic to peanuts.\n")
    timed.model.script('{"facts": []}')
    await timed.after(days=1)
    assert "peanuts" in timed.model.requests[0].text
    assert await timed.last("sweep-main", status="ok")
    await timed.after(days=1)
    assert len(timed.model.requests) == 1


async def test_old_isolated_runs_are_pruned_and_conversations_are_not(timed):
    await timed.start()
    await timed.house.say("hello")
    job = await timed.add({"message": "x"}, {"at": "1m"})
    await timed.after(minutes=1)
    assert await timed.services.store.sessions.entries(job.own_session)
    await timed.after(days=8)

    async def only_the_conversation_is_left():  # the gateway's own scheduler may be the one that is pruning
        return [session.key for session in await timed.services.store.sessions.recent()] == [SessionKey("main", "main")]

    await eventually(only_the_conversation_is_left)
    assert not await timed.services.store.sessions.entries(job.own_session)
    assert await timed.jobs.history(job.id)


@pytest.mark.parametrize("while_down", [False, True])
async def test_an_interval_does_not_wait_out_a_clock_that_was_set_back(timed, while_down):
    await timed.start()
    schedules = ({"every": "10m"}, {"every": "1d"}, {"cron": "0 1 * * *", "tz": "UTC"})
    jobs = [await timed.add({"text": "tick"}, schedule) for schedule in schedules]
    if while_down:
        await timed.restart("2027-01-03T20:55Z")
    else:
        await timed.tick(minutes=-185)
    due = [(await timed.jobs.get(job.id)).state.next_due for job in jobs]
    assert due == [moment(at) for at in ("2027-01-03T21:10Z", "2027-01-05T00:00Z", "2027-01-04T01:00Z")]
    for minutes in (15, 10):
        await timed.after(minutes=minutes)
        await timed.last(jobs[0].id, status="ok", dueAtMs=timed.clock.now() * 1000)
