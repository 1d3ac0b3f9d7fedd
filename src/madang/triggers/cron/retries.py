"""Whether, when and how a run that failed for a passing reason is tried again."""

import re
from contextlib import suppress
from dataclasses import replace

from madang.core.messages import Text
from madang.core.runs import Input, Outcome
from madang.permissions.shell.parsing import NotPlainError, parse
from madang.store.claims import WORKED
from madang.store.jobs import JobStore
from madang.store.runs import StoredRun
from madang.triggers.cron.job import ActiveRun, Job, Retry
from madang.triggers.cron.schedule import At
from madang.triggers.cron.spec import CommandPayload
from madang.triggers.unattended import TRANSIENT, has_acted

_WAIT_SECONDS = (30, 60, 300, 300, 600, 900, 1800, 3600, 3600)
_PAID_RETRIES = 3  # a try with no network costs nothing, and any other may
_GO_ON = (
    "The work above was cut off when the model could not be reached. Go on from where it stopped, and give its result. "
    "The tool calls above have been made, so do not repeat them."
)
_CLIENTS = ("curl", "wget", "git", "rsync", "ssh", "scp")
_OFFLINE = re.compile(r"(could not|unable to) resolve (host|proxy)|network is unreachable", re.IGNORECASE)


def cause_of(job: Job, outcome: Outcome) -> str:
    """A command failed for the network if it is one client program, and that never reached its host."""
    payload = job.spec.payload
    if outcome.error_kind == "command" and isinstance(payload, CommandPayload) and _OFFLINE.search(outcome.text):
        with suppress(NotPlainError):
            commands = parse(payload.line)
            if len(commands) == 1 and commands[0].words[0].rpartition("/")[2] in _CLIENTS:
                return "network"
    return outcome.error_kind or "error"


async def next_try(store: JobStore, job: Job, input: Input, run: StoredRun, now: float) -> Retry | None:
    """For the job's current run, which has ended. None if another try would be useless or would repeat something."""
    running = job.state.running
    once = isinstance(job.spec.schedule, At)
    assert running
    cause = cause_of(job, run.outcome) if run.outcome and run.outcome.status == "failed" else None
    if cause not in TRANSIENT or not job.spec.enabled or (running.manual and (job.state.next_due or not once)):
        return None
    limit = input.options.timeout_seconds
    used_its_time = limit and run.record.get(WORKED, 0) >= limit * 0.99
    if cause == "timeout" and (not input.uses_model or (used_its_time and not once)):
        return None
    if running.retries >= (len(_WAIT_SECONDS) if cause == "network" else _PAID_RETRIES):
        return None
    at = now + _WAIT_SECONDS[running.retries]
    if (following := job.state.next_due) is not None and at > (running.since + following) / 2:
        return None
    resume = running.resume or has_acted(await store.entries_of(run.id))
    if resume and input.options.forget_if_silent:
        return None  # what it did has been taken out of the history
    return Retry(at, running.due, running.retries + 1, resume)


def retried(job: Job, running: ActiveRun, input: Input) -> Input:
    """The input as a later try has it. That try ends before the job's next time."""
    options = input.options
    if (following := job.state.next_due) is not None:
        left = max(following - running.since, 1)
        options = replace(options, timeout_seconds=min(options.timeout_seconds or left, left))
    if running.resume:
        return replace(input, content=(Text(_GO_ON),), options=replace(options, fresh=False))
    return replace(input, options=options)
