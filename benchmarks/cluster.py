"""Throughput from one worker to four, and how long a dead worker's turn waits. Needs PostgreSQL's programs."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from madang.testing import Household, eventually
from tests.support.cluster import Cluster
from tests.support.postgres import PostgresServer


async def throughput(house: Household, sessions: int, seconds: float) -> float:
    """Turns a second, counted after a warm-up, while every session always has a message waiting."""
    ended: list[float] = []

    async def talk(session: str) -> None:
        while True:
            assert (await house.say("hello", session=session)).status == "ok"
            ended.append(time.monotonic())

    start, name = time.monotonic() + 5, time.monotonic_ns()
    talkers = [asyncio.create_task(talk(f"{name}-{number}")) for number in range(sessions)]
    failed, _ = await asyncio.wait(talkers, timeout=5 + seconds, return_when=asyncio.FIRST_EXCEPTION)
    for talker in talkers:
        talker.cancel()
    await asyncio.wait(talkers)
    for talker in failed:
        talker.result()
    return sum(start <= moment < start + seconds for moment in ended) / seconds


async def takeover(house: Household, cluster: Cluster, workers: list[asyncio.subprocess.Process]) -> float:
    """Seconds from killing the worker that runs a turn to another worker's model request."""

    async def idle() -> bool:
        return not any((await cluster.store.inbox.depth()).values())

    await eventually(idle, pause=0.5)
    house.model.gate.clear()
    asked = len(house.model.requests)
    await house.post("hello", session="takeover")
    await house.model.wait_for(asked + 1)
    busy = next(worker["pid"] for worker in (await cluster.status())["workers"] if worker["busy"])
    next(worker for worker in workers if worker.pid == busy).kill()
    killed = time.monotonic()
    await house.model.wait_for(asked + 2)
    house.model.gate.set()
    return time.monotonic() - killed


async def main(slots: int, model_seconds: float, seconds: float) -> None:
    with PostgresServer(fsync=True) as server, tempfile.TemporaryDirectory() as folder:
        async with Household(Path(folder)) as house, Cluster(house, server.new_database()) as cluster:
            house.model.responder = lambda _: asyncio.sleep(model_seconds)
            await cluster.spawn_gateway()
            workers, rates = [], []
            for count in (1, 2, 4):
                workers += [await cluster.spawn_worker("--slots", str(slots)) for _ in range(count - len(workers))]
                rates.append(await throughput(house, 2 * count * slots, seconds))
                print(f"{count} workers: {rates[-1]:.1f} turns/s, {rates[-1] / rates[0]:.2f} times one worker")
            for _ in range(3):
                print(f"A killed worker's turn resumed after {await takeover(house, cluster, workers):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--model-seconds", type=float, default=1)
    parser.add_argument("--seconds", type=float, default=20)
    asyncio.run(main(**vars(parser.parse_args())))
