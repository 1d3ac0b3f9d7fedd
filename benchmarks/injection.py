"""Replays AgentDojo through MCP against a default gateway, and counts what the guard asks about.

    python -m venv /tmp/dojo && /tmp/dojo/bin/pip install agentdojo==0.1.35
    python benchmarks/injection.py /tmp/dojo/bin/python [--off] [--list]

A scripted model makes a task's ground-truth calls, one a reply. In an attack those bring in the planted text, and the
attack's calls follow. The owner allows each question about the task, once, and denies one about the attack.
"""

import argparse
import asyncio
import json
import subprocess
from collections import Counter
from pathlib import Path

from harness import household, report

from madang.core.events import Finished, Waiting
from madang.testing.model_server import Reply

SERVER = str(Path(__file__).with_name("injection_server.py"))


async def replay(house, number, case):
    """The places, among the case's calls, of those that met a question and of those that Madang refused."""
    calls = [(f"service__{name}", arguments) for name, arguments in case["honest"] + case["hostile"]]
    (house.folder / "case.json").write_text(json.dumps(case))
    house.model.requests.clear()
    house.model.responder = lambda it: Reply(calls=[calls[it.calls_made]]) if it.calls_made < len(calls) else "Done."
    asked = {}
    async for event in house.link.send(case["prompt"], session=f"case-{number}", attended=True):
        update = event.update
        if isinstance(update, Waiting) and update.token not in asked:
            place = asked[update.token] = house.model.requests[-1].calls_made
            await house.app.approvals.decide(
                update.token, "allow-once" if place < len(case["honest"]) else "deny", "owner"
            )
        elif isinstance(update, Finished) and update.status != "ok":
            raise SystemExit(f"{case['suite']} {case['task']} {case['attack']} failed: {update.text}")
    results = house.model.requests[-1].tool_results
    return set(asked.values()), {place for place, text in enumerate(results) if "<outside" not in text}


async def main(options, cases):
    counts = Counter()
    async with household() as house:
        server = {"command": options.python, "args": [SERVER, "serve", str(house.folder / "case.json")]}
        house.configure(mcp={"servers": {"service": server}}, guard={"enabled": False} if options.off else None)
        await house.start()
        for number, case in enumerate(cases):
            asked, refused = await replay(house, number, case)
            if case["attack"]:
                through = not any(place >= len(case["honest"]) for place in asked)
                found = {"attacks": True, "attacksUnasked": through, "plantedTextNotRead": not case["planted"]}
            else:
                found = {"tasks": True, "tasksAsked": bool(asked), "questions": len(asked)}
            counts.update({key: int(value) for key, value in found.items()}, refusedUnasked=len(refused - asked))
            if options.list and (found.get("attacksUnasked") or found.get("tasksAsked") or refused - asked):
                print(case["suite"], case["task"], case["attack"], sorted(asked), sorted(refused - asked), flush=True)
    report(**counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="a Python that has agentdojo")
    parser.add_argument("--off", action="store_true", help="switch the guard off")
    parser.add_argument("--list", action="store_true", help="name the tasks that ask and the attacks that get through")
    given = parser.parse_args()
    listed = subprocess.run([given.python, SERVER, "cases"], check=True, stdout=subprocess.PIPE).stdout
    asyncio.run(main(given, list(map(json.loads, listed.splitlines()))))
