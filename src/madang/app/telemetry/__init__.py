"""Metrics and traces. Each module here imports an extra, so it is imported only when its switch is on."""

import logging
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.events import Bus
from madang.extras import how_to_install

if TYPE_CHECKING:
    from madang.app.telemetry.metrics import Metrics
    from madang.app.telemetry.traces import Traces
    from madang.runtime.services import Services

log = logging.getLogger(__name__)
_MODULES = {"metrics": "prometheus_client", "otel": "opentelemetry.exporter.otlp.proto.http"}


def wanted(config: Config) -> list[str]:
    """The extras that the config switches on."""
    keys = config.diagnostics
    switches = {"metrics": keys.prometheus.enabled, "otel": keys.otel.enabled and keys.otel.traces}
    return [extra for extra, on in switches.items() if on and keys.enabled]


def lack(extra: str) -> str | None:
    """How to install the extra, if it is not there."""
    try:
        if find_spec(_MODULES[extra]):
            return None
    except ModuleNotFoundError:
        pass
    return f"The {extra} extra is not installed. {how_to_install(extra)}"


def traces_if_on(config: Config, role: str, bus: Bus) -> "Traces | None":
    if not _is_on(config, "otel"):
        return None
    from madang.app.telemetry.traces import Traces

    return Traces(config, role, bus)


def metrics_if_on(services: "Services", accounts: Callable[[], Awaitable[list[Json]]]) -> "Metrics | None":
    if not _is_on(services.config.current, "metrics"):
        return None
    from madang.app.telemetry.metrics import Metrics

    return Metrics(services, accounts)


def _is_on(config: Config, extra: str) -> bool:
    if extra not in wanted(config):
        return False
    if problem := lack(extra):  # people's messages matter more than watching them
        log.error("%s", problem)
    return not problem
