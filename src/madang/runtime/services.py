"""The one bundle of services."""

from dataclasses import dataclass

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.events import Bus
from madang.core.extensions import Extensions
from madang.core.models import Models
from madang.store import Store


@dataclass(frozen=True, slots=True)
class Services:
    """The long-lived objects of a process, built once and passed to whatever needs them."""

    config: LiveConfig
    store: Store
    models: Models
    extensions: Extensions
    bus: Bus
    clock: Clock
