"""Handing a system event to an agent's heartbeat."""

from dataclasses import replace

from madang.core.errors import BusyError
from madang.triggers.cron.builtin_jobs import heartbeat_id
from madang.triggers.cron.builtin_sync import heartbeat_job
from madang.triggers.cron.job import Job, PendingEvent
from madang.triggers.cron.repository import JobChange, JobRepository

MAX_EVENTS = 50
_REMEMBERED_KEYS = 200
_EVENT_CHARS = 8000


async def wake(
    repository: JobRepository,
    now: float,
    agent: str,
    text: str,
    key: str,
    at_once: bool,
    *,
    outside: bool = False,
    only_if_on: bool = False,
) -> bool:
    """False if that key was taken before. With no next tick to wait for, the event starts one.

    `only_if_on` is for text that is in the conversation anyway: it is then left there, also when too many wait.
    """
    if len(text) > _EVENT_CHARS:
        text = f"{text[:_EVENT_CHARS]}\n[{len(text) - _EVENT_CHARS:,} more characters were cut.]"

    async def decide(stored: Job | None) -> JobChange | None:
        job = stored or heartbeat_job(agent, 0, now)
        state = job.state
        full = len(job.state.events) >= MAX_EVENTS
        if key in state.seen or (only_if_on and (full or not (at_once or job.spec.enabled))):
            return None
        if full:
            raise BusyError(f"{MAX_EVENTS} events already wait for {agent}. See `madang cron runs {job.id}`.")
        job = job.having(
            events=(*state.events, PendingEvent(key, text, outside)),
            seen=(*state.seen[1 - _REMEMBERED_KEYS :], key),
            woken=state.woken or at_once or not job.spec.enabled,
        )
        if outside and state.next_due and len(job.state.events) >= MAX_EVENTS // 2:  # read them before any is left out
            job = job.having(next_due=min(state.next_due, now))
        return JobChange(replace(job, updated_at=now))

    return await repository.change(heartbeat_id(agent), decide) is not None
