"""What the dashboard's API works with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import Json
from madang.core.masking import Mask
from madang.permissions.approvals import Approvals
from madang.runtime import Runtime
from madang.store import Store


@dataclass(frozen=True, slots=True)
class Sources:
    """The services that the dashboard uses."""

    config: LiveConfig
    store: Store
    clock: Clock
    runtime: Runtime
    approvals: Approvals
    mask: Mask
    status: Callable[[], Awaitable[Json]]
