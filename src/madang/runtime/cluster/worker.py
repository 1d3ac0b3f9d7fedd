"""Runs sessions' jobs in this process, and hands on those of workers that died or froze."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from procrastinate import App, JobContext
from procrastinate.exceptions import ConnectorException

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import StorageError
from madang.core.identity import SessionKey
from madang.runtime.cluster.jobs import TASK, JobDispatcher, defer
from madang.runtime.cluster.queue import PatientJobs
from madang.runtime.cluster.roster import ALIVE, PINS, STALLED_SECONDS, WORKERS
from madang.runtime.services import Services
from madang.store.claims import Granted
from madang.store.database import Tx
from madang.system.tasks import Background

log = logging.getLogger(__name__)
Advance = Callable[[SessionKey, Granted], Awaitable[bool]]
_RUNS_A_JOB = 16  # then a busy session goes to the back of the line
_BEAT_SECONDS = 1
_QUEUES = "SELECT DISTINCT queue_name FROM procrastinate_jobs WHERE status = 'todo'"


class Worker:
    """Takes sessions from the cluster's queue and drains them."""

    def __init__(
        self, services: Services, conninfo: str, dispatcher: JobDispatcher, agents: Sequence[str], slots: int
    ) -> None:
        self._config = services.config
        self._store = services.store
        self._dispatcher = dispatcher
        self._named = list(agents)
        self._slots = slots
        self._jobs = PatientJobs(conninfo)
        self._said: tuple[int | None, Json] = None, {"refused": {}}
        self.sessions: dict[int, SessionKey] = {}  # running here, by job

    @asynccontextmanager
    async def running(self, advance: Advance, drain_seconds: float) -> AsyncIterator[None]:
        for agent in self._named:
            await self._store.records.put(PINS, agent, {"host": socket.gethostname()})
        await self._choose_agents()
        app = App(connector=self._jobs.pooled)
        app.job_manager = self._jobs

        @app.task(name=TASK, pass_context=True)
        async def drain(context: JobContext) -> None:
            assert context.job.id and context.job.lock
            await self._drain(advance, context.job.id, SessionKey.parse(context.job.lock))

        async with app.open_async(), Background() as upkeep, Background() as working:
            upkeep.start(self._keep_up(), "worker upkeep")
            working.start(self._work(app, drain_seconds), "worker")
            try:
                yield
            finally:
                self._jobs.closing = True

    async def _work(self, app: App, drain_seconds: float) -> None:
        while not self._jobs.closing:
            try:
                await app.run_worker_async(
                    concurrency=self._slots,
                    delete_jobs="always",
                    fetch_job_polling_interval=0.5,
                    abort_job_polling_interval=86_400,  # /stop goes through the store
                    update_heartbeat_interval=_BEAT_SECONDS,
                    stalled_worker_timeout=600,
                    shutdown_graceful_timeout=drain_seconds,
                    install_signal_handlers=False,
                )
            except ConnectorException as error:
                log.warning("The worker lost its place in the database: %s", error.__cause__)
                await asyncio.sleep(_BEAT_SECONDS)

    async def _drain(self, advance: Advance, job: int, session: SessionKey) -> None:
        def granted(tx: Tx) -> bool:
            return bool(tx.row("SELECT 1 FROM procrastinate_jobs WHERE id = ?", job))

        self.sessions[job] = session
        more = True
        try:
            await self._config.refresh()
            for _ in range(_RUNS_A_JOB):
                if self._jobs.closing or not (more := await advance(session, granted)):
                    break
        except StorageError as error:
            log.error("%s waits for the database: %s", session, error)
            await asyncio.sleep(_BEAT_SECONDS)  # an error that lasts must not make the job spin
        except Exception:
            log.exception("%s failed, and will be tried again", session)
            await asyncio.sleep(_BEAT_SECONDS)
        finally:
            del self.sessions[job]
            if more:
                await self._dispatcher.wake(session)

    async def _keep_up(self) -> None:
        loop = asyncio.get_running_loop()
        strays = set[int]()
        looked = steady_since = loop.time()
        while True:
            with suppress(StorageError, ConnectorException):
                await self._choose_agents()
                if self._jobs.closing and self._jobs.worker_id:  # Procrastinate's own heartbeat stops too early
                    await self._jobs.update_heartbeat(self._jobs.worker_id)
                # After an outage every heartbeat is old, so the others get time to be heard again.
                if loop.time() - looked > STALLED_SECONDS / 2:
                    steady_since = loop.time()
                looked = loop.time()
                judge = looked - steady_since > 3 * _BEAT_SECONDS
                sweep = partial(_sweep, self._jobs.worker_id, set(self.sessions), strays, judge)
                strays = await self._store.db.transact(sweep)
            await asyncio.sleep(0.1 if self._said[0] is None else _BEAT_SECONDS)

    async def _choose_agents(self) -> None:
        queued = await self._store.db.transact(lambda tx: {row["queue_name"] for row in tx.rows(_QUEUES)})
        if not queued <= set(self._config.current.agent_ids):
            await self._config.refresh()
        config = self._config.current
        pinned = await self._store.records.all(PINS)
        wanted = [a for a in config.agent_ids if (a in self._named if self._named else a not in pinned)]
        refused = await asyncio.to_thread(_lacking, config, wanted)
        for agent in refused.keys() - self._said[1]["refused"].keys():
            log.warning("This worker does not run the agent %s: %s", agent, refused[agent])
        served = [agent for agent in wanted if agent not in refused]
        # What was queued for an agent that has since been removed is taken too, to be answered with that error.
        removed = [a for a in queued - set(config.agent_ids) if not self._named or a in self._named]
        self._jobs.agents = served + removed
        facts = {"host": socket.gethostname(), "pid": os.getpid(), "slots": self._slots}
        said = self._jobs.worker_id, facts | {"agents": served, "refused": refused}
        if said != self._said and said[0]:
            await self._store.records.put(WORKERS, str(said[0]), said[1])
            gone = "DELETE FROM records WHERE kind = ? AND key NOT IN (SELECT id::text FROM procrastinate_workers)"
            await self._store.db.transact(lambda tx: tx.run(gone, WORKERS))
        self._said = said


def _sweep(worker: int | None, running: set[int], earlier_strays: set[int], judge: bool, tx: Tx) -> set[int]:
    """Replaces jobs that nobody is running. A new job, and not a retry: the old one's holder may yet finish it."""
    jobs = tx.rows("SELECT id, lock, worker_id FROM procrastinate_jobs WHERE status = 'doing'")
    alive = {row["id"] for row in tx.rows(ALIVE)}  # second, or a worker that joins in between would seem gone
    # This worker's, yet not running. If that is so twice in a row, the answer to a fetch was lost.
    strays = {job["id"] for job in jobs if job["worker_id"] == worker} - running
    for job in jobs:
        stalled = judge and job["worker_id"] not in alive | {worker}
        lost = job["id"] in strays & earlier_strays
        if (stalled or lost) and tx.run("DELETE FROM procrastinate_jobs WHERE id = ?", job["id"]):
            log.warning("%s is handed on, as its worker has gone silent.", job["lock"])
            defer(tx, [SessionKey.parse(job["lock"])])
    return strays


def _lacking(config: Config, agents: Sequence[str]) -> dict[str, str]:
    folders = {agent: config.agent(agent).workspace for agent in agents}
    return {
        agent: f"its workspace {folder} is missing. Mount it, or run `madang worker --agent {agent}` where it is."
        for agent, folder in folders.items()
        if not folder.is_dir()
    }
