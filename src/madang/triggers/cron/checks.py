"""Whether jobs can deliver and heartbeats are on time, for `madang status`, the doctor and the dashboard."""

import asyncio
from collections.abc import Iterator

from madang.config.snapshot import Config
from madang.config.zones import name_of_zone
from madang.core.clock import Clock
from madang.core.codec import Json
from madang.core.durations import spelled
from madang.core.errors import MadangError
from madang.core.identity import Destination
from madang.delivery.alerts import named_place
from madang.delivery.destinations import Destinations
from madang.findings import Finding
from madang.permissions.approvals import visible
from madang.runtime.services import Services
from madang.store import Store
from madang.store.approvals import ApprovalStore
from madang.store.jobs import JobStore
from madang.store.offers import UNATTENDED
from madang.triggers.cron.builtin_jobs import enrolled, heartbeat_id
from madang.triggers.cron.heartbeat import CHECKLIST, read_checklist, recipient_of
from madang.triggers.cron.inputs import LATE_SECONDS
from madang.triggers.cron.job import BUILT_IN, Job
from madang.triggers.cron.schedule import Expression
from madang.triggers.cron.travel import takes_host_zone

_MOST_JOBS = 50


async def schedule_findings(config: Config, store: Store, destinations: Destinations, clock: Clock) -> list[Finding]:
    """What cannot deliver, keeps failing, is late or was refused a command. Needs no gateway or service."""
    jobs = JobStore(store.db, clock)
    found = await _of_jobs(config, jobs, destinations, clock.now()) if config.cron.enabled else []
    return found + await _refusals(ApprovalStore(store.db), clock.now())


async def schedule_health(services: Services, destinations: Destinations) -> list[Json]:
    found = await schedule_findings(services.config.current, services.store, destinations, services.clock)
    return [finding.to_json() for finding in found]


async def _of_jobs(config: Config, store: JobStore, destinations: Destinations, now: float) -> list[Finding]:
    found = []
    for name in await store.accounts():
        channel, _, account = name.partition(":")
        if problem := destinations.problem(Destination(channel, account, "")):
            row = await store.through(name)
            message = f"{row['count']} job(s), such as {row['job']}, cannot deliver through {name}."
            found.append(Finding("cron.destination", "error", message, problem))
    rows = {row["id"]: row for row in await store.worrying(now - LATE_SECONDS, _MOST_JOBS)}
    beating = enrolled(config)
    for agent in config.agent_ids:
        found += await _of_heartbeat(config, destinations, agent, agent in beating)
        if agent in beating:
            rows |= {row["id"]: row for row in await store.select(id=heartbeat_id(agent))}
    if alert := config.cron.failure_alert:
        try:
            await named_place(destinations, config.fallback_agent_id, alert)
        except MadangError as error:
            message = "cron.failureAlert names a place that cannot be used."
            found.append(Finding("cron.alerts", "error", message, str(error)))
    return found + [finding for row in rows.values() for finding in _of_job(Job.of(row), now)]


async def old_zones(config: Config, store: JobStore) -> list[Finding]:
    """The jobs that may have taken a zone from the host, and do not follow it. Reads every job."""
    found = []
    for job in map(Job.of, await store.select(not_by=BUILT_IN)):
        schedule = job.spec.schedule
        if job.plan.zone_chosen or not isinstance(schedule, Expression) or not takes_host_zone(config, job.agent):
            continue
        if job.spec.enabled and schedule.tz != (zone := name_of_zone(config.timezone(job.agent))) and zone:
            message = f"{job.title} runs in {schedule.tz}, and this machine is in {zone}."
            fix = f'To follow the machine, run `madang cron edit {job.id} --tz ""`. --tz {schedule.tz} keeps it.'
            found.append(Finding("cron.zone", "warning", message, fix))
    return found[:_MOST_JOBS]


async def _refusals(approvals: ApprovalStore, now: float) -> list[Finding]:
    """The commands that unattended work was refused, until an owner allows or denies them."""
    offers = [it for it in await approvals.pending(now) if it.run_id.startswith(UNATTENDED)][:_MOST_JOBS]
    return [
        Finding(
            "unattended.refused",
            "warning",
            f"{it.session.agent} was refused `{visible(' '.join(it.question.text.split()))[:200]}` in {it.requester}.",
            f"Run `madang approvals allow {it.id}{' --always' * it.question.may_stand}`, "
            f"or `madang approvals deny {it.id}`.",
        )
        for it in offers
        if not await approvals.stands(it.fingerprint)
    ]


async def _of_heartbeat(config: Config, destinations: Destinations, agent: str, is_enrolled: bool) -> list[Finding]:
    try:
        if not await asyncio.to_thread(read_checklist, config, agent):
            return []
        if not is_enrolled:
            fix = f'Set agents.entries.{agent}.heartbeat.every, to "0m" if it should have none.'
            return [Finding("heartbeat.off", "warning", f"{agent} has a {CHECKLIST} but no heartbeat.", fix)]
        problem = destinations.problem((await recipient_of(config, destinations, agent)).destination)
    except MadangError as error:
        problem = str(error)
    message = f"The heartbeat of {agent} cannot report."
    return [Finding("heartbeat.blocked", "error", message, problem)] if problem else []


def _of_job(job: Job, now: float) -> Iterator[Finding]:
    state = job.state
    topic = "heartbeat" if job.kind == "heartbeat" else "cron"
    look = f"See `madang cron runs {job.id}`."
    if state.held:
        yield Finding("heartbeat.paused", "warning", f"{job.title} is paused.", f"Run `madang cron enable {job.id}`.")
    if state.errors or state.problem:
        failing = f"has failed {state.errors} time(s) in a row" if state.errors else "does not run"
        cause = f": {state.last_note}" if state.last_status == "error" else "."
        yield Finding(f"{topic}.failing", "error", f"{job.title} {failing}{cause}", state.problem or look)
    if state.forbidden:
        yield Finding(f"{topic}.refused", "warning", f"{job.title} may not run commands.", state.forbidden)
    if job.sent == "failed" or (job.sent == "pending" and now - (state.last_at or now) > LATE_SECONDS):
        yield Finding(f"{topic}.undelivered", "error", f"{job.title} has a result that is not delivered.", look)
    waiting = state.running.due if state.running and state.running.deadline else state.next_due
    if waiting is not None and now - waiting > LATE_SECONDS:
        fix = "Its session is busy, or it is still running." if state.running else "See that the gateway is running."
        yield Finding(f"{topic}.late", "warning", f"{job.title} is {spelled(now - waiting)} late.", fix)
    elif topic == "heartbeat" and state.last_status == "ok" and (state.last_late or 0) > LATE_SECONDS:
        yield Finding("heartbeat.late", "warning", f"{job.title} last ran {spelled(state.last_late or 0)} late.", look)
