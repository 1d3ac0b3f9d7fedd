"""Gateways and workers of one `Household`, on PostgreSQL."""

import asyncio
import os
from contextlib import AsyncExitStack
from subprocess import DEVNULL
from typing import Self

from madang.app.components import Components
from madang.app.deployment import Options
from madang.app.gateway import open_gateway
from madang.config.loading.loader import load_config
from madang.config.running.pidfile import running_gateways
from madang.core.codec import Json
from madang.runtime.cluster.roster import cluster_status
from madang.store import open_store
from madang.testing.household import Household, end_process, eventually

Process = asyncio.subprocess.Process


class Cluster:
    """Starts gateways and workers on one database."""

    def __init__(self, house: Household, url: str) -> None:
        self.house = house
        self._stack = AsyncExitStack()
        house.configure(storage={"url": url})

    async def __aenter__(self) -> Self:
        self.store = await self._stack.enter_async_context(open_store(load_config(self.house.home, self.house.env)))
        self._stack.push_async_callback(self.house.stop)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def status(self) -> Json:
        return await cluster_status(load_config(self.house.home, self.house.env), self.store)

    async def start_worker(self, *agents: str) -> Components:
        """A worker in this process. It shares nothing with the gateway but the database and the files."""
        env = self.house.env
        options = Options(agents=agents)
        worker = open_gateway(
            load_config(self.house.home, env), "worker", environ=env, drain_seconds=0, options=options
        )
        earlier = {each["id"] for each in (await self.status())["workers"]}
        app = await self._stack.enter_async_context(worker)

        async def listed() -> bool:
            return any(w["pid"] == os.getpid() and w["id"] not in earlier for w in (await self.status())["workers"])

        await eventually(listed, pause=0.05)
        return app

    async def spawn_worker(self, *args: str) -> Process:
        process = await self._spawn("worker", *args)

        async def listed() -> bool:
            assert process.returncode is None, self.house.log.read_text()[-4000:]
            return any(worker["pid"] == process.pid for worker in (await self.status())["workers"])

        await eventually(listed, pause=0.2)
        return process

    async def spawn_gateway(self) -> Process:
        process = await self._spawn("gateway", "run")

        def listening() -> bool:
            assert process.returncode is None, self.house.log.read_text()[-4000:]
            return process.pid in self.gateways()

        await eventually(listening)
        self.house.url = self.gateways()[process.pid]
        return process

    def gateways(self) -> dict[int, str]:
        """Each running gateway's URL, by process id."""
        return {each.pid: each.url for each in running_gateways(self.house.home)}

    async def _spawn(self, *args: str) -> Process:
        with self.house.log.open("ab") as log:
            process = await self.house.command(*args, stdin=DEVNULL, stdout=log, stderr=log)
        self._stack.push_async_callback(end_process, process)
        return process
