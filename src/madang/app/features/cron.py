"""Jobs, heartbeats and the nightly memory sweep. Most of it is imported when a job is first made or due."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

from madang.agent.context.preview import RequestPreview
from madang.app.features.rights import approvals_of, shell_of
from madang.app.features.triggers import destinations_of, standalone_destinations
from madang.app.parts import Parts
from madang.config.snapshot import Config
from madang.core.clock import Clock, SystemClock
from madang.core.codec import Json
from madang.core.delivery import Delivery
from madang.core.runs import Input, Result, Run
from madang.core.tools import Tool
from madang.store import Store
from madang.store.approvals import ApprovalStore
from madang.store.jobs import JobStore
from madang.system.tasks import Background
from madang.triggers.cron.alerts import JobAlerts
from madang.triggers.cron.builtin_jobs import HEARTBEAT, JOB, SWEEP
from madang.triggers.cron.scheduler import Scheduler
from madang.triggers.cron.tool import cron_tool
from madang.web.cron_api import CronApi

if TYPE_CHECKING:
    from madang.findings import Finding
    from madang.triggers.cron.jobs import Jobs
    from madang.triggers.cron.repository import JobRepository
    from madang.triggers.cron.results import JobResultHandler


def jobs_of(parts: Parts) -> "Jobs":
    """For `parts.shared`."""
    from madang.triggers.cron.heartbeat import Heartbeats
    from madang.triggers.cron.inputs import JobInputs
    from madang.triggers.cron.jobs import Jobs
    from madang.triggers.cron.preflight import Preflight
    from madang.triggers.cron.preview import JobPreview
    from madang.triggers.cron.runner import JobRunner

    config = parts.config
    store = parts.store
    clock = parts.clock
    destinations = parts.shared(destinations_of)
    repository = parts.shared(_repository)
    starters = (JobInputs(config, store, destinations), Heartbeats(config, store, destinations))
    return Jobs(
        config=config,
        clock=clock,
        intake=parts.runtime,
        records=store.records,
        repository=repository,
        preflight=Preflight(
            config, clock, parts.models, destinations, parts.shared(shell_of), parts.shared(approvals_of)
        ),
        runner=JobRunner(config, repository.store, *starters, parts.shared(_results), parts.shared(alerts_of)),
        outlook=JobPreview(RequestPreview(config, store, parts.models, parts.extensions, clock)),
    )


def scheduler_of(parts: Parts) -> Scheduler:
    async def keep_built_in(config: Config) -> bool:
        from madang.triggers.cron.builtin_sync import keep_in_step

        return await keep_in_step(parts.shared(_repository), config, parts.models, parts.clock.now())

    store = JobStore(parts.store.db, parts.clock)
    jobs = partial(parts.shared, jobs_of)
    return Scheduler(parts.config, parts.models, parts.clock, parts.bus, store, jobs, keep_built_in)


def alerts_of(parts: Parts) -> JobAlerts:
    return JobAlerts(parts.config, parts.shared(destinations_of))


def _results(parts: Parts) -> "JobResultHandler":
    from madang.triggers.cron.results import JobResultHandler

    return JobResultHandler(parts.shared(_repository), parts.store, parts.clock, parts.runtime, parts.shared(alerts_of))


def _repository(parts: Parts) -> "JobRepository":
    from madang.triggers.cron.repository import JobRepository

    return JobRepository(parts.store.db, parts.clock, parts.runtime, parts.bus)


async def check_schedules(config: Config, store: Store, clock: Clock | None = None) -> "list[Finding]":
    """What cannot deliver, keeps failing, is late or was refused a command. Works with no gateway."""
    from madang.triggers.cron.checks import findings, refusals

    clock = clock or SystemClock()
    found = await findings(config, JobStore(store.db, clock), standalone_destinations(config, store), clock.now())
    return found + await refusals(ApprovalStore(store.db), clock.now())


async def check_job_zones(config: Config, store: Store) -> "list[Finding]":
    """For the doctor alone, as it reads every job."""
    from madang.triggers.cron.checks import old_zones

    return await old_zones(config, JobStore(store.db, SystemClock()))


def install(parts: Parts) -> None:
    def jobs() -> "Jobs":
        return parts.shared(jobs_of)

    extensions = parts.extensions
    scheduler = parts.shared(scheduler_of)
    tool = cache(partial(cron_tool, jobs))

    async def settle(input: Input, result: Result) -> None:
        await parts.shared(_results).settle(input, result)

    async def on_delivery(delivery: Delivery) -> None:
        if delivery.state == "failed":
            await parts.shared(_results).undelivered(delivery)

    async def tools(_: Run) -> Sequence[Tool]:
        return [tool()]

    async def prepare() -> None:
        await parts.config.refresh()
        await scheduler.take_up_config()

    async def health() -> list[Json]:
        return [finding.to_json() for finding in await check_schedules(parts.config.current, parts.store, parts.clock)]

    @asynccontextmanager
    async def scheduling() -> AsyncIterator[None]:
        async with Background() as tasks:
            tasks.start(scheduler.run(), "scheduler")
            yield

    extensions.tool_sources.append(tools)
    extensions.completion_handlers |= dict.fromkeys((JOB, HEARTBEAT, SWEEP), settle)
    extensions.on_delivery.append(on_delivery)
    parts.routes += CronApi(jobs, prepare).routes()
    parts.health["schedules"] = health
    parts.services["cron"] = scheduling
