"""The fault campaign at full size: python -m benchmarks.faults --faults 1000 --gateways 5"""

import argparse
import asyncio
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.campaign import CampaignReport, run_campaign
from tests.support.campaign.disk import SmallDisk, enter_private_mounts


async def one(seed: int, faults: int, real_disk: bool) -> CampaignReport:
    folder = Path(tempfile.mkdtemp(prefix=f"madang-faults-{seed}-"))
    disk = SmallDisk(folder / ".madang") if real_disk else None
    report = await run_campaign(folder, seed=seed, faults=faults, disk=disk)
    if disk:
        shutil.copytree(disk.folder, folder / "home")
        disk.unmount()
    print(f"seed {seed}: {report.faults.total()} faults, {len(report.broken)} broken promises", flush=True)
    if report.broken:
        print(*report.broken, f"Its home and log are kept in {folder}", sep="\n", flush=True)
    else:
        shutil.rmtree(folder)
    return report


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="in all")
    parser.add_argument("--gateways", type=int, default=5, help="run side by side, each with the next seed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--real-disk", action="store_true", help="fill a private tmpfs, for a real ENOSPC")
    given = parser.parse_args()
    if given.real_disk:
        enter_private_mounts()
    share, total = -(-given.faults // given.gateways), CampaignReport()
    for report in await asyncio.gather(*(one(given.seed + n, share, given.real_disk) for n in range(given.gateways))):
        total.faults.update(report.faults)
        total.work.update(report.work)
        total.broken += report.broken
    spent = [resource.getrusage(whose) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    print(f"{total.faults.total()} faults: {dict(total.faults)}\n{dict(total.work)}")
    print(f"{len(total.broken)} broken promises; {sum(each.ru_utime + each.ru_stime for each in spent):.0f} s of CPU")
    return 1 if total.broken else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
