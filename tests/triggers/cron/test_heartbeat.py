import asyncio

import pytest

from madang.core.identity import SessionKey
from madang.testing.backends import use_backend
from madang.testing.clock import moment
from madang.testing.model_server import Reply

BEAT = "heartbeat-main"


def configure(timed, checklist="- Look at the oven.", **keys):
    timed.house.configure(agents={"defaults": {"heartbeat": keys}})
    timed.house.write("HEARTBEAT.md", checklist)


async def test_an_empty_checklist_costs_nothing_and_silence_leaves_no_trace(timed):
    configure(timed, "# Checks\n- [ ]\n")
    await timed.start()
    await timed.after(minutes=30)
    assert not timed.model.requests
    assert not await timed.jobs.history()
    configure(timed)
    timed.model.script("HEARTBEAT_OK", "All fine. **HEARTBEAT_OK**", "NO_REPLY", "The oven is on.")
    for _ in range(3):
        await timed.after(minutes=30)
    assert "Do not revive" in timed.model.requests[0].system
    assert "Look at the oven" in timed.model.requests[0].asked
    assert not await timed.services.store.sessions.window(SessionKey("main", "main"))
    assert not await timed.sent()
    await timed.after(minutes=30)
    await timed.house.say("what was that?")
    assert "The oven is on." in timed.model.requests[-1].text


@pytest.mark.parametrize(("busy_minutes", "isolated"), [(4, False), (6, True)])
async def test_a_tick_waits_for_a_busy_session_and_then_runs_isolated(timed, busy_minutes, isolated):
    configure(timed)
    timed.house.write("MEMORY.md", "The oven is in the annex.")
    await timed.start()
    timed.model.script(Reply("done", hold=(release := asyncio.Event())), "HEARTBEAT_OK")
    await timed.house.post("a long task")
    await timed.model.wait_for(1)
    await timed.tick(minutes=30)
    await timed.tick(minutes=3)
    assert "3m late" in (await timed.findings())["heartbeat.late"]
    await timed.tick(minutes=busy_minutes - 3)
    if isolated:
        await timed.last(BEAT, status="ok")
    release.set()
    await timed.quiet()
    _, tick = timed.model.requests
    assert ("a long task" not in tick.text) is isolated
    assert "annex" in tick.system
    assert [run["lateMs"] for run in await timed.jobs.history(BEAT)] == [busy_minutes * 60_000]


async def test_active_hours_across_midnight(timed):
    configure(timed, every="24h", activeHours={"start": "22:00", "end": "06:00", "timezone": "Asia/Seoul"})
    await timed.start()
    await timed.after(hours=24)
    assert not timed.model.requests
    assert (await timed.jobs.get(BEAT)).state.next_due == moment("2027-01-05T22:00+09:00")
    await timed.after(hours=13)
    assert len(timed.model.requests) == 1


async def test_its_own_model_and_light_context_and_switching_off(timed):
    configure(timed, model="fake/small", lightContext=True)
    timed.house.write("AGENTS.md", "Be chatty.\n# Standing orders\nNever pay.")
    timed.house.write("SOUL.md", "A pirate.")
    await timed.start()
    await timed.after(minutes=30)
    configure(timed, every="0m")
    await timed.after(hours=5)
    (tick,) = timed.model.requests
    assert tick.model == "small"
    assert "Never pay." in tick.system
    assert "pirate" not in tick.text


async def test_a_long_quiet_session_is_not_replayed(timed):
    configure(timed, every="13h")
    await timed.start()
    await timed.house.say("novel " * 5000)
    await timed.after(hours=13)
    await timed.after(hours=13)
    assert ["novel" in request.text for request in timed.model.requests] == [True, True, False]


async def test_repeated_auth_errors_pause_it(timed):
    configure(timed)
    await timed.start()
    timed.model.responder = lambda _: Reply("invalid key", status=401)
    for _ in range(8):
        await timed.after(minutes=30)
    assert len(await timed.jobs.history(BEAT)) == 3
    failed, paused = await timed.sent()
    assert "failed" in failed
    assert "paused" in paused


async def test_an_event_wakes_it_once_even_when_it_is_off(timed):
    configure(timed, "", every="0m")
    await timed.start()
    assert [await timed.jobs.wake("main", "The build broke.", key="b1") for _ in range(2)] == [True, False]
    await timed.last(BEAT, status="ok")
    await timed.add({"text": "Stand up."}, {"at": "1m"}, delivery=None, wakeMode="now")
    await timed.tick(minutes=1)
    second = await timed.model.wait_for(2)
    assert "<event>\nStand up." in second.asked
    assert "build broke" not in second.asked


async def test_a_checklist_that_nothing_reads_is_reported(timed):
    timed.house.configure(agents={"entries": {"main": {"default": True}, "coach": {}}})
    timed.house.write("HEARTBEAT.md", "- Nag.", "coach")
    await timed.start()
    assert "coach" in (await timed.findings())["heartbeat.off"]


@pytest.mark.parametrize("backend", ["native", "claude-cli", "acp"])
async def test_a_heartbeat_and_a_job_run_on_each_backend_and_stop_at_their_budgets(timed, backend):
    if backend != "native":
        use_backend(timed.house, backend)
    configure(timed, "- <<oven>>", budget={"dailyTokens": 5_000_000})
    await timed.start()
    assert (await timed.jobs.get(BEAT)).spec.schedule.every_ms == (30 if backend == "native" else 60) * 60_000
    job = await timed.add({"message": "<<brief>>"}, budget={"dailyTokens": 5_000_000})
    await timed.after(hours=1)
    (beat,), (run,) = await timed.jobs.history(BEAT), await timed.jobs.history(job.id)
    assert (beat.get("summary"), run.get("summary")) == ("ack:oven", "ack:brief")
    # Caps that the first runs have just used up.
    configure(timed, "- <<oven>>", budget={"dailyTokens": beat["tokens"]})
    await timed.jobs.update(job.id, {"budget": {"dailyTokens": run["tokens"]}})
    calls = len(timed.model.requests)
    await timed.after(hours=1)
    assert len(timed.model.requests) == calls
    for name in (BEAT, job.id):
        assert "dailyTokens" in (await timed.jobs.history(name))[0]["error"]


async def test_widening_the_active_hours_takes_effect_at_the_next_tick(timed):
    timed.house.write("HEARTBEAT.md", "- Look.")
    timed.house.configure(agents={"defaults": {"heartbeat": {"activeHours": {"start": "20:00", "end": "22:00"}}}})
    await timed.start()
    await timed.after(minutes=30)
    timed.house.configure(agents={"defaults": {"heartbeat": {"activeHours": {"start": "00:00"}}}})
    await timed.tick()
    await timed.after(minutes=30)
    assert len(timed.model.requests) == 1


async def test_many_events_from_outside_are_read_before_any_is_left_out(timed):
    await timed.start()
    for number in range(60):
        await timed.jobs.leave_from_outside("main", f"event-{number:02}", f"key-{number}")
        await timed.after()
    await timed.after(minutes=30)
    asked = "".join(request.asked for request in timed.model.requests)
    assert [number for number in range(60) if f"event-{number:02}" not in asked] == []


async def test_the_words_beside_a_silent_reply_can_be_looked_up(timed):
    configure(timed)
    await timed.start()
    words = "The oven is off. " * 16 + "The door is open."
    timed.model.script(f"{words} HEARTBEAT_OK")
    await timed.after(minutes=30)
    assert not await timed.sent()
    for command in (("cron", "runs"), ("system", "heartbeat", "last"), ("explain",)):
        assert words in (await timed.house.cli(*command)).stdout
