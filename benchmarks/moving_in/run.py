"""Begins conversations in the real OpenClaw, imports them, and checks that they continue in Madang.

    python benchmarks/moving_in/run.py [--fixture tests/ops/openclaw/openclaw_state.json] -- node PATH/openclaw.mjs

Both gateways get a scratch HOME, and talk only to fakes on loopback. Run it without a network, since OpenClaw
tries downloads at start-up.
"""

import argparse
import asyncio
import hashlib
import tempfile
from pathlib import Path

from begin import JsonTelegram, begin
from fixture import write_fixture

from madang.testing import Household
from madang.testing.household import eventually


def fingerprint(folder: Path) -> dict[Path, str]:
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.rglob("*") if path.is_file()}


async def main(command: list[str], home: Path, fixture: Path | None) -> None:
    async with Household(home) as house, JsonTelegram() as telegram:
        house.home.config_file.unlink()
        await begin(command, home, house.model, telegram)
        before = fingerprint(home / ".openclaw")
        imported = await house.cli("import", "openclaw")
        print(imported.stdout, imported.stderr)
        assert imported.code == 0
        await house.start()

        async def answered(tag: str) -> bool:
            return any(f"ack:{tag}" in each.text for each in await telegram.shown("default", person="owner"))

        await telegram.say("default", "owner", "What is the cat called? <<again>>")
        await eventually(lambda: answered("again"))
        request = await house.model.wait_for(lambda each: "<<again>>" in each.asked)
        assert "너는 보리" in request.system
        assert "blue pot" in request.system
        assert "두부" in str(request.body)
        assert "sesame oil" in str(request.body)
        assert "<<old>>" not in str(request.body)

        await house.say("Which invoice? <<which>>", agent="work", session="openai-user:desk")
        assert "Ledger" in house.model.requests[-1].system
        assert "4471" in str(house.model.requests[-1].body)

        assert (await house.cli("cron", "run", "morning")).code == 0
        await eventually(lambda: answered("morning"))
        assert fingerprint(home / ".openclaw") == before
        print("History, personas and jobs continue in Madang, and OpenClaw's files are unchanged.")
    if fixture:
        write_fixture(home, fixture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fixture", type=Path, help="also write the tests' copy of the state to this file")
    parser.add_argument("command", nargs="+", help="the command that runs OpenClaw")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(arguments.command, Path(scratch), arguments.fixture))
