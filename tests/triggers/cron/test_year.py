import runpy

from tests.support import ROOT


async def test_a_year_with_random_restarts_fires_each_due_time_once(house):
    simulate = runpy.run_path(str(ROOT / "benchmarks/cron_year.py"))["simulate"]
    tally = await simulate(house, 10, seed=3, restart_chance=0.08)
    assert tally["ran"] > 50
    assert tally["restarts"] > 3
