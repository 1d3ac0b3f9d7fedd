import asyncio

from madang.ops.schedules import check_schedules
from madang.testing import eventually
from tests.support.cluster import Cluster
from tests.support.postgres import PostgresServer


async def test_schedulers_in_two_processes_on_one_database_fire_each_job_once(house):
    with PostgresServer() as postgres:
        async with Cluster(house, postgres.new_database()) as cluster:
            gateway, worker = await house.start(), await cluster.start_worker()
            jobs = worker.jobs
            due = {"schedule": {"at": "0s"}, "payload": {"message": "x"}, "delivery": {"channel": "session"}}
            racing = asyncio.create_task(worker.scheduler.run())
            try:
                assert not await jobs.keep("test:", {str(n): due for n in range(6)})

                async def all_delivered():
                    return [run["deliveryStatus"] for run in await jobs.history()] == ["delivered"] * 6

                async def all_settled():  # a run shows in the history before its input is done, and is kept until then
                    return not any((await gateway.store.inbox.depth()).values())

                await eventually(all_delivered)
                await eventually(all_settled)
            finally:
                racing.cancel()
            assert len(house.model.requests) == 6
            assert not (await jobs.get("test:0")).spec.enabled
            assert not await check_schedules(gateway.config.current, gateway.store)
            await jobs.repository.store.prune(gateway.clock.now() + 1)
            assert not await gateway.store.runs.recent(trigger="cron")
