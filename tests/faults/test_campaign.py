"""The whole system under faults. MADANG_TEST_FAULTS=1000 runs it at full size, as benchmarks/faults.py does."""

import os
import sys

import pytest

from tests.support.campaign import run_campaign
from tests.support.campaign.running import ROUND

FAULTS = int(os.environ.get("MADANG_TEST_FAULTS", "15"))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and prlimit")
@pytest.mark.timeout(600 + 10 * FAULTS)
async def test_no_promise_is_broken_by_any_fault(tmp_path):
    report = await run_campaign(tmp_path, seed=int(os.environ.get("MADANG_TEST_SEED", "1")), faults=FAULTS)
    assert report.broken == []
    assert set(report.faults) == set(ROUND)
    assert all(report.work[kind] for kind in ("answered", "commands", "sub-agents", "job runs", "compactions"))
