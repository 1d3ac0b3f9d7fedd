"""What the record for undo adds to a plain turn, and to a shell command in a workspace of 20,000 files.

python benchmarks/undo.py
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from madang.core.identity import Authority, Route, SessionKey
from madang.core.models import ModelInfo
from madang.core.runs import Input, Run
from madang.testing import Household

FILES = 20_000
FILE_BYTES = 2000
ROUNDS = 15
TURNS = 5000


class PlainTurn:
    def __init__(self, run):
        self.run = run


def fill(workspace: Path) -> None:
    for number in range(FILES):
        folder = workspace / f"project/{number // 1000}/{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_bytes(os.urandom(FILE_BYTES))


async def timed(work) -> tuple[float, float]:
    """Seconds by the clock, and of this process's CPU."""
    began = time.perf_counter(), time.process_time()
    await work
    return time.perf_counter() - began[0], time.process_time() - began[1]


def show(name: str, times: list[tuple[float, float]]) -> float:
    clock, cpu = map(statistics.median, zip(*times, strict=True))
    print(f"{name}: {clock * 1000:.3f} ms, {cpu * 1000:.3f} ms of CPU")
    return clock


async def main(folder: Path) -> bool:
    async with Household(folder) as house:
        house.configure(tools={"exec": {"mode": "full", "backgroundMs": 120_000}})
        services = await house.start()
        recorder = house.app.recorder
        input = Input("plain", Route(SessionKey("main", "main"), "default"), (), Authority.of_owner("terminal"))
        run = Run("plain", services.config.current.agent("main"), input, "", time.time())
        model = ModelInfo("fake", "model")

        async def plain_turn() -> None:
            """The two steps of the recorder's that a turn without tools takes."""
            async with recorder.around_run(run):
                await recorder.before_model(PlainTurn(run), model)

        async def command() -> tuple[float, float]:
            return await timed(house.say('[[tool exec {"command": "date +%N > stamp"}]]', session=os.urandom(4).hex()))

        plain = show("added to a plain turn", [await timed(plain_turn()) for _ in range(TURNS)])
        show("a turn with a command, empty workspace", [await command() for _ in range(ROUNDS)])
        await asyncio.to_thread(fill, house.workspace)
        show(f"the first with {FILES:,} files", [await command()])
        show("later ones", [await command() for _ in range(ROUNDS)])
        show("undoing the last", [await timed(recorder.undoer.undo(None))])
    return plain < 0.001


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not asyncio.run(main(Path(name))))
