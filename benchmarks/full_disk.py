"""Each kind of write on a disk that is really full, and afterwards: python -m benchmarks.full_disk"""

import asyncio
import sys
import tempfile
from pathlib import Path

from madang.testing import Household, Reply, eventually
from tests.support.campaign.disk import SmallDisk, enter_private_mounts

PAGE = 4096
failed: list[str] = []


def check(what: str, holds: object, seen: object = "") -> None:
    print("ok    " if holds else "FAILED", what, "" if holds else f"\n       {str(seen)[-1500:]}", flush=True)
    if not holds:
        failed.append(what)


async def refuses(house: Household, *args: str) -> None:
    done = await house.cli(*args)
    told = done.stdout + done.stderr
    check(f"`madang {' '.join(args)}` names the cause", done.code and "space" in told and "Traceback" not in told, told)


async def messages(house: Household, disk: SmallDisk) -> None:
    house.model.gate.clear()
    accepted = await house.post("<<accepted>>")
    await house.model.wait_for(1)
    with disk.full(house.home.database):
        house.model.gate.set()
        await eventually(lambda: "disk is full" in house.log.read_text())
        await refuses(house, "agent", "--message", "<<refused>>")
    answer = await house.say("<<accepted>>", id=accepted)
    check("a turn that met SQLITE_FULL is answered afterwards", answer.text == "ack:accepted", answer)


async def messages_and_log(house: Household, disk: SmallDisk) -> None:
    path = house.home.path / "logs/madang.log"
    with path.open("ab") as file:
        file.write(b" " * (-(file.tell() + 20) % PAGE) + b"\n")  # the next line is cut in the middle
    await messages(house, disk)
    house.model.script(*[Reply(status=401)] * 9)
    run = (await house.say("<<fails>>")).run_id
    lines = [line for line in path.read_text().splitlines() if run in line]
    check("the log goes on, with whole lines", lines and all(line.count(" madang.") == 1 for line in lines), lines)
    told = house.log.read_text()
    check(
        "the console is told, without a traceback", "Cannot write the log" in told and "Logging error" not in told, told
    )


async def config(house: Household, disk: SmallDisk) -> None:
    def saved() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in house.home.path.glob("madang.json*")}

    await house.cli("config", "set", "agents.defaults.skipBootstrap", "false")
    before = saved()
    with disk.full(house.home.database):
        await refuses(house, "config", "set", "agents.defaults.timeoutSeconds", "77")
        await refuses(house, "agents", "add", "coach")
    check("the config and its backups are unchanged", saved() == before, [*saved()])
    done = await house.cli("agents", "add", "coach")
    empty = [path for path in house.home.path.rglob("*.md") if not path.stat().st_size]
    check("the agent can be added afterwards, with no empty file", not done.code and not empty, (done, empty))


async def workspace(house: Household, disk: SmallDisk) -> None:
    """The workspace has a disk of its own, so that the turn itself can go on."""

    async def call(tool: str, **arguments: str) -> str:
        house.model.script(Reply(calls=[(tool, arguments)]), "Done.")
        await house.say("Go.")
        return house.model.requests[-1].tool_results[-1]

    await call("memory_note", text="The first note.")
    (note,) = house.workspace.glob("memory/*.md")
    soul, before = house.write("SOUL.md", "Be kind."), note.read_bytes()
    with disk.full(house.home.database):
        told = [
            await call("memory_note", text="긴 메모입니다. " * 300),
            await call("write", path="SOUL.md", content="New."),
        ]
    check("the model is told that a note and a file were not written", all("space" in each for each in told), told)
    check(
        "both are as they were", (note.read_bytes(), soul.read_text()) == (before, "Be kind."), note.read_bytes()[-40:]
    )
    found = [await call("memory_note", text="The quince is ripe."), await call("memory_search", query="quince")]
    check("notes can be added and found afterwards", "ripe" in found[1], found)


async def start(house: Household, disk: SmallDisk) -> None:
    await house.kill()
    with disk.full(house.home.database):
        await refuses(house, "gateway", "run")
    await house.spawn()
    check("it starts afterwards", (await house.say("<<last>>")).text == "ack:last")
    done = await house.cli("doctor")
    check(
        "doctor finds no damage, and no scratch file is left", not done.code and not [*disk.folder.rglob("*.tmp")], done
    )


async def main(folder: Path) -> None:
    home = SmallDisk(folder / ".madang")
    async with Household(folder) as house:
        files = SmallDisk(house.workspace)
        await house.spawn()
        for part, disk in ((workspace, files), (config, home), (start, home), (messages_and_log, home)):
            await part(house, disk)
    home.unmount()


if __name__ == "__main__":
    enter_private_mounts()
    with tempfile.TemporaryDirectory(prefix="madang-disk-") as scratch:
        asyncio.run(main(Path(scratch)))
    sys.exit(1 if failed else 0)
