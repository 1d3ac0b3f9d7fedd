"""How the gateway's CPU time and memory grow with its work. Each case prints a small size, then a large one.

python benchmarks/scale.py [agents at-once stored jobs long-session memory] [--turns N] [--sessions N] [--jobs N]

It fails on a wrong reply, and if `memory` ends more than 20% above its first tenth.
"""

import argparse
import asyncio
import itertools
import resource
import sqlite3
import sys
from contextlib import closing

import aiohttp
from harness import cpu_ms, household, memory_mb, report

from madang.testing.household import TOKEN, eventually
from madang.testing.model_replies import Reply

TAGS = itertools.count()
IDLE_SECONDS = 10
PAGES = {"status": "/api/status", "listSessions": "/api/dashboard/sessions", "waiting": "/api/dashboard/waiting"}


async def turn(house, session, agent=None, http=None):
    """One message through the OpenAI-compatible endpoint. The reply must be its own."""
    tag = f"t{next(TAGS)}"
    body = {
        "model": f"madang/{agent}" if agent else "madang",
        "user": session,
        "messages": [{"role": "user", "content": f"Please note this down for me. <<{tag}>>"}],
    }
    async with (http or house.http).post(f"{house.url}/v1/chat/completions", json=body) as response:
        answer = await response.json()
    assert response.status == 200, answer
    assert answer["choices"][0]["message"]["content"] == f"ack:{tag}", answer
    del house.model.requests[:-1]


async def cost(house, works):
    """The gateway's CPU milliseconds for each of the works, done one after another."""
    before, count = cpu_ms(house.process.pid), 0
    for work in works:
        await work
        count += 1
    return round((cpu_ms(house.process.pid) - before) / count, 1)


async def started(house):
    await house.spawn()
    await turn(house, "first", next(iter(house.config["agents"].get("entries", [None]))))
    return round(cpu_ms(house.process.pid))


async def get(house, path):
    async with house.http.get(house.url + path) as response:
        assert response.status == 200, await response.text()
        await response.read()


async def idle(house):
    """CPU milliseconds a second."""
    await asyncio.sleep(1)
    before = cpu_ms(house.process.pid)
    await asyncio.sleep(IDLE_SECONDS)
    return round((cpu_ms(house.process.pid) - before) / IDLE_SECONDS, 2)


async def page(house, path):
    await get(house, path)
    return await cost(house, (get(house, path) for _ in range(5)))


def furnish(house, agent):
    house.write("HEARTBEAT.md", "- See whether the oven is on.\n", agent)
    house.write("MEMORY.md", "- Likes barley tea.\n", agent)
    for n in range(5):
        house.write(f"memory/2025-01-0{n + 1}.md", "- Watered the plants.\n", agent)
        house.write(f"skills/chore-{n}/SKILL.md", f"---\nname: chore-{n}\ndescription: Chore {n}\n---\nDo it.\n", agent)


async def agents(_):
    """Each has a heartbeat, notes and skills."""
    for count in (1, 10, 100):
        async with household() as house:
            names = [f"a{n}" for n in range(count)]
            house.configure(agents={"entries": {name: {"default": name == "a0"} for name in names}})
            house.configure(agents={"defaults": {"heartbeat": {"every": "30m"}}})
            for name in names:
                furnish(house, name)
            start = await started(house)
            await cost(house, (turn(house, "warm", name) for name in names))
            each = await cost(house, (turn(house, f"s{n}", names[n % count]) for n in range(100)))
            facts = {"startCpuMs": start, "turnCpuMs": each, "idleCpuMsPerSecond": await idle(house)}
            report(case="agents", agents=count, **facts, pssMb=memory_mb(house.process.pid))


async def at_once(_):
    for count in (10, 100, 1000):
        async with household() as house:
            house.configure(agents={"defaults": {"maxConcurrent": count}})
            await started(house)
            await crowd(house, count)


async def crowd(house, count):
    """The model holds every call until all of them are in flight."""
    pid, model = house.process.pid, house.model
    model.requests.clear()
    model.gate.clear()
    before, headers = cpu_ms(pid), {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        turns = asyncio.gather(*(turn(house, f"s{n}", http=http) for n in range(count)))
        await eventually(lambda: len(model.requests) >= count or turns.done(), timeout=280)
        peak = memory_mb(pid)
        model.gate.set()
        await turns
    report(case="at-once", sessions=count, turnCpuMs=round((cpu_ms(pid) - before) / count, 1), pssMb=peak)


def copy_session(house, count):
    """Stores that many copies of the session `first`, with its input, run and entries, one a second into the past."""
    own = {"key", "session", "id", "run_id", "source_id", "transcript_id"}
    with closing(sqlite3.connect(house.home.path / "madang.db")) as db, db:
        for table in ("sessions", "inbox", "runs", "entries"):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})") if row[2] != "INTEGER"]
            values = [f"{it} || '-' || i" if it in own else f"{it} - i" if it.endswith("_at") else it for it in columns]
            db.execute(
                "WITH RECURSIVE copies(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM copies WHERE i < ?)"
                f" INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} FROM copies, {table}",
                (count,),
            )


async def stored(args):
    for count in (args.sessions // 100, args.sessions):
        async with household() as house:
            await started(house)
            await house.stop()
            copy_session(house, count)
            facts = {"startCpuMs": await started(house)}
            facts["turnCpuMs"] = await cost(house, (turn(house, f"first-{n + 1}") for n in range(50)))
            facts |= {f"{name}CpuMs": await page(house, path) for name, path in PAGES.items()}
            memory = memory_mb(house.process.pid)
            facts["firstSearchCpuMs"] = await cost(house, [search(house)])
            indexed = memory_mb(house.process.pid)
            await house.stop()
            await started(house)
            facts["searchAfterRestartCpuMs"] = await cost(house, [search(house)])
            facts["searchCpuMs"] = await cost(house, (search(house) for _ in range(5)))
            facts |= {"pssMb": memory, "indexedPssMb": indexed, "searchedPssMb": memory_mb(house.process.pid)}
            facts["commonWordCpuMs"] = await cost(house, [search(house, "note")])
            report(case="stored", sessions=count, **facts, commonWordPssMb=memory_mb(house.process.pid))


async def search(house, word="okapi"):
    """A turn in which the model searches past conversations, and more of them until the index is ready."""
    found = "still being indexed"
    while "still being indexed" in found:
        await house.say(f'[[tool sessions_search {{"query": "{word}"}}]]', session="asking")
        found = house.model.requests[-1].tool_results[-1]
    assert "Nothing found" in found or word in found, found


async def jobs(args):
    """Jobs that wait for their time. benchmarks/cron_year.py measures running them."""
    job = {"schedule": {"every": "9d"}, "payload": {"message": "Tea."}, "delivery": {"mode": "none"}}
    for count in (args.jobs // 100, args.jobs):
        async with household() as house:
            await house.start()
            assert not await house.app.jobs.keep("scale:", {str(n): job for n in range(count)})
            await house.stop()
            facts = {"startCpuMs": await started(house)}
            facts["turnCpuMs"] = await cost(house, (turn(house, f"s{n}") for n in range(50)))
            facts["statusCpuMs"] = await page(house, PAGES["status"])
            facts["pageCpuMs"] = await page(house, "/api/cron/jobs?limit=201")
            listing = (house.say('[[tool cron {"action": "list"}]]', session=f"l{n}") for n in range(5))
            facts["listingTurnCpuMs"] = await cost(house, listing)
            facts["idleCpuMsPerSecond"] = await idle(house)
            report(case="jobs", jobs=count, **facts, pssMb=memory_mb(house.process.pid))


async def long_session(args):
    """With a window of 32,000 tokens, so that the session is compacted again and again."""
    total = args.turns or 10_000
    async with household() as house:
        house.configure(models={"providers": {"fake": {"models": [{"id": "model", "contextWindow": 32_000}]}}})
        house.model.responder = lambda request: None if request.tools else Reply("They took notes.")
        await started(house)
        for done in range(total // 10, total + 1, total // 10):
            each = await cost(house, (turn(house, "long") for _ in range(total // 10)))
            report(case="long-session", turns=done, turnCpuMs=each, pssMb=memory_mb(house.process.pid))


async def memory(args):
    """Conversations of twenty turns, ten at a time."""
    total = args.turns or 100_000

    async def converse(session):
        for _ in range(20):
            await turn(house, session)

    async with household() as house:
        await started(house)
        done, pid, resident = 0, house.process.pid, []
        for tenth in range(1, 11):
            before, began = cpu_ms(pid), done
            while done < total * tenth // 10 or done == began:
                await asyncio.gather(*(converse(f"s{done + n}") for n in range(10)))
                done += 200
            each = round((cpu_ms(pid) - before) / (done - began), 1)
            resident.append(memory_mb(pid, "Rss"))  # PSS also moves when other processes come and go
            report(case="memory", turns=done, turnCpuMs=each, pssMb=memory_mb(pid), rssMb=resident[-1])
    if resident[-1] > 1.2 * resident[0]:
        sys.exit(f"Missed: memory grew from {resident[0]} to {resident[-1]} MB, by more than 20%.")


CASES = {
    "agents": agents,
    "at-once": at_once,
    "stored": stored,
    "jobs": jobs,
    "long-session": long_session,
    "memory": memory,
}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--turns", type=int, help="for long-session (default 10,000) and memory (default 100,000)")
    parser.add_argument("--sessions", type=int, default=100_000, help="for stored")
    parser.add_argument("--jobs", type=int, default=10_000, help="for jobs")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(CASES)}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in args.cases:
        await CASES[name](args)


if __name__ == "__main__":
    asyncio.run(main())
