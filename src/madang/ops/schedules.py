"""Jobs and their destinations, for a command that runs with no gateway."""

from madang.channels.outbound.recipients import ChatServices
from madang.config.live import LiveConfig
from madang.config.snapshot import Config
from madang.core.clock import Clock, SystemClock
from madang.core.masking import Mask
from madang.delivery.destinations import Destinations
from madang.findings import Finding
from madang.store import Store
from madang.store.jobs import JobStore
from madang.triggers.cron.checks import old_zones, schedule_findings


def standalone_destinations(config: Config, store: Store) -> Destinations:
    return Destinations(LiveConfig(config), store, ChatServices(), Mask())


async def check_schedules(config: Config, store: Store, clock: Clock | None = None) -> list[Finding]:
    return await schedule_findings(config, store, standalone_destinations(config, store), clock or SystemClock())


async def check_job_zones(config: Config, store: Store) -> list[Finding]:
    """For the doctor alone, as it reads every job."""
    return await old_zones(config, JobStore(store.db, SystemClock()))
