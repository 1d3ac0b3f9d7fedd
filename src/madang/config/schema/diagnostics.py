"""Keys for metrics and traces. They are read when a process starts."""

from pydantic import Field

from madang.config.schema.base import ConfigSection


class Prometheus(ConfigSection):
    """Whether metrics are served."""

    enabled: bool = False
    """Serve `/metrics`, behind the gateway token. Needs the `metrics` extra."""


class Otel(ConfigSection):
    """Where traces are sent."""

    enabled: bool = False
    """Send a trace of each run over OTLP/HTTP. Needs the `otel` extra."""
    endpoint: str | None = Field(None, pattern=r"^https?://")
    """The collector. When absent, OTEL_EXPORTER_OTLP_ENDPOINT, or port 4318 of this machine."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each export."""
    service_name: str = "madang"
    """The `service.name` of each trace."""
    traces: bool = True
    """False sends none, even with `enabled`."""
    sample_rate: float = Field(1, ge=0, le=1)
    """The share of runs that are traced."""


class Diagnostics(ConfigSection):
    """The `diagnostics` block."""

    enabled: bool = True
    """False turns off both."""
    prometheus: Prometheus = Field(default_factory=Prometheus)
    otel: Otel = Field(default_factory=Otel)
