"""The jobs that the config asks for: each agent's heartbeat and nightly sweep."""

from dataclasses import replace

from madang.config.snapshot import Config
from madang.core.identity import OWNER_AUDIENCE, Authority
from madang.core.models import Models
from madang.triggers.cron.builtin_jobs import BUILT_IN, USUAL_SECONDS, BuiltInJob, configured_jobs, heartbeat_id
from madang.triggers.cron.job import Job, JobPlan
from madang.triggers.cron.repository import JobChange, JobRepository
from madang.triggers.cron.schedule import Every, Expression
from madang.triggers.cron.spec import BuiltIn, JobSpec
from madang.triggers.delivery.destinations import Recipient

_NIGHTLY = "0 3 * * *"
_PLAN = JobPlan(Authority.of_owner("schedule"), Recipient(None, OWNER_AUDIENCE))


def heartbeat_job(agent: str, seconds: float, now: float) -> Job:
    """With no interval it only runs when an event wakes it."""
    schedule = Every(every_ms=round((seconds or USUAL_SECONDS) * 1000), anchor_ms=int(now * 1000))
    spec = JobSpec(
        name=heartbeat_id(agent),
        enabled=bool(seconds),
        agent_id=agent,
        schedule=schedule,
        payload=BuiltIn(kind="heartbeat"),
    )
    return Job(spec.name, spec, _PLAN, now, now)


def _job_of(wanted: BuiltInJob, now: float) -> Job:
    if not wanted.zone:
        return heartbeat_job(wanted.agent, wanted.seconds, now)
    schedule = Expression(expr=_NIGHTLY, tz=wanted.zone)
    spec = JobSpec(name=wanted.id, agent_id=wanted.agent, schedule=schedule, payload=BuiltIn(kind="sweep"))
    return Job(wanted.id, spec, _PLAN, now, now)


def _timing(spec: JobSpec) -> tuple[bool, object]:
    return spec.enabled, spec.schedule.every_ms if isinstance(spec.schedule, Every) else spec.schedule


async def keep_in_step(repository: JobRepository, config: Config, models: Models, now: float) -> bool:
    """An unchanged job keeps its next due time; a paused one resumes. False if it must be done again."""
    stored = {job.id: job for job in await repository.select(maker=BUILT_IN)}
    changes = []
    for wanted in (_job_of(each, now) for each in configured_jobs(config, models)):
        job = stored.pop(wanted.id, None)
        if not job or _timing(job.spec) != _timing(wanted.spec) or job.state.problem:
            job = replace(job or wanted, spec=wanted.spec, updated_at=now)
            changes.append(
                JobChange(job.having(next_due=job.due_after(now) if job.spec.enabled else None, problem=None))
            )
        elif job.state.next_due and (due := job.due_after(now)) and due < job.state.next_due:
            changes.append(
                JobChange(job.having(next_due=due))
            )  # it was put off until active hours that may have changed
    for job in stored.values():
        if job.kind != "heartbeat" or job.agent not in config.agent_ids:
            changes.append(JobChange(job, remove=True))
        elif job.spec.enabled:
            changes.append(JobChange(job.disabled()))  # it may still hold events
    return not changes or all(await repository.commit(*changes))
