"""Metrics and traces. Each module here imports an extra, so it is imported only when its switch is on."""

from importlib.util import find_spec

from madang.config.snapshot import Config
from madang.extras import how_to_install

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
