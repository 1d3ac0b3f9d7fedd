"""Two gateways and three workers under fire. MADANG_TEST_CLUSTER_MESSAGES=2000 is the full size; add -s for figures."""

import asyncio
import itertools
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest

from madang.core.messages import AssistantMessage, text_of
from madang.testing import eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from tests.support.cluster import Cluster
from tests.support.postgres import PostgresServer

MESSAGES = int(os.environ.get("MADANG_TEST_CLUSTER_MESSAGES", "120"))
ROUNDS = 20  # each session gets one message a round
TROUBLES = {2: "kill a worker", 5: "freeze a worker", 9: "kill the leading gateway", 13: "restart PostgreSQL"}
if MESSAGES > 500:
    TROUBLES |= {7: "kill a worker", 11: "freeze a worker", 15: "kill a worker", 17: "kill the leading gateway"}


class Troubles:
    def __init__(self, cluster, server, gateways, workers):
        self.cluster, self.server, self.gateways, self.workers = cluster, server, gateways, workers
        self.turn, self.thaws = itertools.cycle(range(len(workers))), []

    async def cause(self, trouble):
        if trouble == "kill a worker":
            self.workers[index := next(self.turn)].kill()
            self.workers[index] = await self.cluster.spawn_worker()
        elif trouble == "freeze a worker":
            (worker := self.workers[next(self.turn)]).send_signal(signal.SIGSTOP)
            self.thaws.append(asyncio.create_task(self.thaw(worker)))
        elif trouble == "kill the leading gateway":
            lead = await eventually(self.leader)
            self.gateways.pop(lead["pid"]).kill()
            new = await self.cluster.spawn_gateway()
            self.gateways[new.pid] = new
        else:
            await asyncio.to_thread(self.server.crash)
            await asyncio.sleep(2)
            await asyncio.to_thread(self.server.start)

    async def kill_a_busy_worker(self):
        async def busy():
            return next((each["pid"] for each in (await self.cluster.status())["workers"] if each["busy"]), None)

        index = [worker.pid for worker in self.workers].index(await eventually(busy))
        self.workers[index].kill()
        self.workers[index] = await self.cluster.spawn_worker()

    async def leader(self):
        return (await self.cluster.status())["leader"]

    async def thaw(self, worker):
        await asyncio.sleep(10)  # long enough to be given up on
        with suppress(ProcessLookupError):
            worker.send_signal(signal.SIGCONT)


@pytest.mark.timeout(300 + MESSAGES)
async def test_every_message_is_answered_once_and_in_order(house):
    chance, names = random.Random(12), [f"p{number}" for number in range(MESSAGES // ROUNDS)]
    by_slack, began = set(names[::2]), time.monotonic()
    house.model.responder = lambda _: asyncio.sleep(chance.uniform(0.05, 0.4))  # so that faults land inside turns
    house.configure(messages={"queue": {"mode": "followup", "cap": 100}})

    async def post(name, number):
        """As a careful client does: the same id again, at any gateway, until one acknowledges it."""
        body = {"id": f"{name}-{number}", "session": name, "text": f"<<{name}-{number}>>"}
        url = chance.choice(list(cluster.gateways().values()))
        with suppress(aiohttp.ClientError):
            async with house.http.post(f"{url}/api/messages", json=body) as response:
                return response.status == 200

    async def send(name, number):
        if name in by_slack:
            await slack.say("default", name, f"<<{name}-{number}>>")
        else:
            await eventually(lambda: post(name, number), pause=0.2)

    with PostgresServer() as server:
        async with Cluster(house, server.new_database()) as cluster, FakeSlack() as slack:
            rig = Rig(house, slack)
            rig.add(allowFrom=[slack.person(name) for name in by_slack], streaming={"mode": "off"})
            gateways = await asyncio.gather(*(cluster.spawn_gateway() for _ in range(2)))
            workers = await asyncio.gather(*(cluster.spawn_worker() for _ in range(3)))
            troubles = Troubles(cluster, server, {each.pid: each for each in gateways}, workers)
            await rig.connected()
            for number in range(ROUNDS):
                if first_trouble := number == min(TROUBLES):
                    house.model.gate.clear()
                asked = len(house.model.requests)
                sending = asyncio.gather(*(send(name, number) for name in names))
                if first_trouble:  # every session is held in a model call, so that this kill surely cuts one off
                    await house.model.wait_for(asked + len(names), timeout=120)
                    await troubles.kill_a_busy_worker()
                    house.model.gate.set()
                elif number in TROUBLES:
                    await house.model.wait_for(len(house.model.requests) + 1, timeout=120)
                    await troubles.cause(TROUBLES[number])
                await sending

            async def finished():
                runs = await cluster.store.runs.recent(state="ok", limit=2 * MESSAGES)
                return len(runs) >= MESSAGES and not await cluster.store.outbox.undelivered()

            await eventually(finished, timeout=120 + MESSAGES / 2, pause=1)
            await asyncio.gather(*troubles.thaws)

            answers = {}
            for session in await cluster.store.sessions.recent(limit=MESSAGES):
                entries = [each.entry for each in await cluster.store.sessions.entries(session.key)]
                texts = [text_of(entry.content) for entry in entries if isinstance(entry, AssistantMessage)]
                answers[texts[0][4:].partition("-")[0]] = texts
                assert len(entries) == 2 * ROUNDS
            assert answers == {name: [f"ack:{name}-{number}" for number in range(ROUNDS)] for name in names}
            for name in by_slack:
                assert [each.text for each in await slack.shown("default", person=name)] == answers[name]
    repeated = len(house.model.requests) - MESSAGES
    print(f"\n{MESSAGES} messages in {time.monotonic() - began:.0f} s, {dict(Counter(TROUBLES.values()))}")
    print(f"{repeated} model calls were cut off and made again")
    assert repeated > 0
