"""A simulated year of jobs on a real gateway that is stopped at random, and the cost of holding many jobs.

python benchmarks/cron_year.py [--jobs 1000] [--seed 1]
python benchmarks/cron_year.py --hold 10000
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from madang.testing import Household
from madang.testing.clock import FakeClock, moment
from madang.triggers.cron.job import Creator

START, DAY = moment("2027-01-01T00:00:07Z"), 86400
END = START + 365 * DAY
ZONES = ("Asia/Seoul", "America/New_York", "Europe/Berlin", "Australia/Sydney", "UTC")


def wall_clock_times(zone, hour, minute, wanted):
    """Worked out day by day, without the cron library: a repeated time counts once, a missing one ends its gap."""
    for day in range(-1, 367):
        local = datetime(2027, 1, 1, hour, minute) + timedelta(days=day)
        if wanted(local):
            while datetime.fromtimestamp(at := local.replace(tzinfo=zone).timestamp(), zone).hour != local.hour:
                local += timedelta(minutes=1)
            yield at


def random_schedule(rng, kind):
    """A schedule, and every moment at which it is due."""
    if kind == "at":
        at = START + rng.randrange(1, 365 * DAY)
        return {"at": datetime.fromtimestamp(at, ZoneInfo("UTC")).isoformat()}, [at]
    if kind == "every":
        seconds = rng.randrange(5 * 24, 60 * 24) * 3600
        return {"everyMs": seconds * 1000}, list(range(int(START) + seconds, int(END), seconds))
    # Small hours and Sundays, because that is when clocks change.
    zone, hour, minute = rng.choice(ZONES), rng.choice((1, 2, 2, rng.randrange(24))), rng.choice((0, 30))
    weekday, day = rng.choice((0, rng.randrange(7))), rng.randint(1, 31)
    fields, wanted = {
        "daily": ("* * *", lambda _: True),
        "weekly": (f"* * {weekday}", lambda date: date.isoweekday() % 7 == weekday),
        "monthly": (f"{day} * *", lambda date: date.day == day),
    }[kind]
    times = wall_clock_times(ZoneInfo(zone), hour, minute, wanted)
    return {"expr": f"{minute} {hour} {fields}", "tz": zone}, [at for at in times if START < at < END]


def job_of(schedule):
    return {"schedule": schedule, "payload": {"text": "due"}, "sessionTarget": "isolated"}


async def settle(house):
    while True:
        await house.app.scheduler.catch_up()
        if not any((await house.services.store.inbox.depth()).values()):
            return
        await asyncio.sleep(0.002)


class Witness:
    """Copies history and runs out of the database before they are pruned."""

    def __init__(self):
        self.history, self.runs, self._seen = defaultdict(list), Counter(), {"job_runs": 0, "runs": 0}

    async def look(self, services):
        for row in await self._new(services, "job_runs"):
            self.history[row["job"]].append(row)
        self.runs.update(row["session"].rpartition(":")[2] for row in await self._new(services, "runs"))

    async def _new(self, services, table):
        sql = f"SELECT * FROM {table} WHERE n > ? ORDER BY n"
        rows = await services.store.db.transact(lambda tx: tx.rows(sql, self._seen[table]))
        self._seen[table] = rows[-1]["n"] if rows else self._seen[table]
        return rows


async def simulate(house, count, seed, restart_chance=0.03):
    """Raises AssertionError unless each due time ran once, or fell while the gateway was down and is accounted for."""
    rng, clock, witness, due, outages = random.Random(seed), FakeClock(START), Witness(), {}, []
    house.configure(agents={"defaults": {"heartbeat": {"every": "0m"}}}, memory={"dreaming": {"enabled": False}})
    services = await house.start(clock)
    for kind in rng.choices(("daily", "weekly", "monthly", "every", "at"), (1, 12, 42, 20, 25), k=count):
        schedule, times = random_schedule(rng, kind)
        due[(await house.app.jobs.add(job_of(schedule), Creator.of_file())).id] = times
    for at in sorted({at for times in due.values() for at in times}):
        if at <= clock.now():
            continue
        clock.set(at)
        if rng.random() < restart_chance:
            for _ in range(rng.randrange(8)):  # so that it stops before, during or after the firing
                await services.store.inbox.depth()
            await house.stop()
            clock.set(min(at + rng.choice((0, 0, 5, 600, 3600, rng.randrange(2 * DAY))), END - 1))
            outages.append((at, clock.now()))
            services = await house.start(clock)
        await settle(house)
        await witness.look(services)
    tally = Counter(jobs=count, restarts=len(outages))
    for job, times in due.items():
        position, rows = 0, witness.history[job]
        for row in rows:
            assert [row["due_at"]] == times[position : position + 1], (job, row, position)
            unrun = times[position + (row["status"] == "ok") : position + 1 + row["missed"]]
            assert row["status"] in ("ok", "skipped"), row
            assert all(any(down < at <= up for down, up in outages) for at in unrun), (job, row)
            position += 1 + row["missed"]
            tally.update(ran=row["status"] == "ok", foldedIntoAnotherRun=len(unrun))
        assert position == len(times), (job, position, len(times))
        assert witness.runs[job] == sum(row["status"] == "ok" for row in rows), job
        tally.update(dueTimes=len(times))
    return dict(tally)


async def hold(house, count):
    clock, report = FakeClock(START), {"jobs": count}
    house.configure(agents={"defaults": {"heartbeat": {"every": "0m"}}})
    await house.start(clock)
    jobs = house.app.jobs

    async def cpu_ms(work):
        began = time.process_time()
        await work
        return round((time.process_time() - began) * 1000, 1)

    async def add_all():
        for n in range(count):
            await jobs.add(job_of({"everyMs": (3600 + n) * 1000}), Creator.of_file())

    async def fire(some):
        for _ in range(some):
            clock.advance(1)
            await settle(house)

    await settle(house)
    report["idle20sWithNoJobsCpuMs"] = await cpu_ms(asyncio.sleep(20))
    report["addOneCpuMs"] = round(await cpu_ms(add_all()) / count, 2)
    clock.advance(3599)
    await settle(house)
    report["idle20sCpuMs"] = await cpu_ms(asyncio.sleep(20))
    report["runOneCpuMs"] = round(await cpu_ms(fire(200)) / 200, 2)
    report["listAllCpuMs"] = await cpu_ms(jobs.all())
    return report


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hold", type=int, metavar="JOBS")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        async with Household(Path(folder)) as house:
            print(json.dumps(await (hold(house, args.hold) if args.hold else simulate(house, args.jobs, args.seed))))


if __name__ == "__main__":
    asyncio.run(main())
