import json
import time

import pytest
from aiohttp import web

from madang.ops.schedules import check_schedules
from madang.testing import eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.testing.clock import FakeClock


class Timed:
    """A household on a fake clock, which starts on Monday 2027-01-04 at midnight UTC."""

    def __init__(self, house):
        self.house, self.model, self.clock = house, house.model, FakeClock()

    async def start(self):
        self.services = await self.house.start(self.clock)
        self.jobs = self.house.app.jobs
        await self.tick()

    async def restart(self, at):
        await self.house.stop()
        self.clock.set(at)
        await self.start()

    async def tick(self, **later):
        """Move the clock, and return once all that fell due has been started or skipped."""
        await self.services.config.refresh()
        self.clock.advance(**later)
        await self.house.app.scheduler.catch_up()

    async def quiet(self):
        async def is_idle():
            return not any((await self.services.store.inbox.depth()).values())

        await eventually(is_idle)

    async def after(self, **later):
        await self.tick(**later)
        await self.quiet()

    async def add(self, payload, schedule=None, **more):
        more.setdefault("delivery", {"mode": "none"})
        return await self.jobs.add({"schedule": schedule or {"every": "1h"}, "payload": payload, **more})

    async def sent(self, kind=None):
        """The text of everything that was put in the outbox."""
        rows = await self.services.store.db.transact(lambda tx: tx.rows("SELECT message FROM outbox ORDER BY id"))
        return [it["text"] for row in rows if kind in (None, (it := json.loads(row["message"]))["kind"])]

    async def findings(self):
        found = await check_schedules(self.services.config.current, self.services.store, self.clock)
        return {finding.id: finding.message for finding in found}

    async def last(self, job_id, **wanted):
        """Wait until the job's newest run has these values."""

        async def look():
            return next((run for run in await self.jobs.history(job_id, 1) if wanted.items() <= run.items()), None)

        return await eventually(look)


@pytest.fixture
def timed(house):
    return Timed(house)


@pytest.fixture
async def chat(house, timed):
    """The same household on Slack, started."""
    async with FakeSlack() as slack:
        rig = Rig(house, slack)
        rig.add(rooms=["lounge"])
        timed.clock.set(time.time())
        await timed.start()
        await rig.connected()
        yield rig
        await house.stop()
    assert not slack.violations


class Receiver:
    def __init__(self):
        self.posts, self.statuses = [], []

    async def handle(self, request):
        self.posts.append((request.path, request.headers, await request.json()))
        return web.Response(status=self.statuses.pop(0) if self.statuses else 200)


@pytest.fixture
async def receiver():
    server, app = Receiver(), web.Application()
    app.router.add_post("/{path:.*}", server.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.address = f"127.0.0.1:{runner.addresses[0][1]}"
    yield server
    await runner.cleanup()
