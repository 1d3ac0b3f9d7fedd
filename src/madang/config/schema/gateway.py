"""Keys for the gateway process."""

from typing import Literal

from pydantic import Field

from madang.config.schema.base import ConfigSection, Secret


class Auth(ConfigSection):
    """How callers authenticate to the gateway."""

    mode: Literal["token", "password", "trusted-proxy", "none"] = "token"
    """Only `token` works. `password` and `trusted-proxy` close the API; `none` still needs the token."""
    token: Secret = None
    """Bearer token for the HTTP API. Whoever holds it is the owner."""


class Switch(ConfigSection):
    """Something that is only on or off."""

    enabled: bool = True
    """False turns the endpoint off."""


class Endpoints(ConfigSection):
    """The optional HTTP endpoints."""

    chat_completions: Switch = Field(default_factory=Switch)


class HttpSettings(ConfigSection):
    """The `gateway.http` block."""

    endpoints: Endpoints = Field(default_factory=Endpoints)


class Reload(ConfigSection):
    """Whether config edits apply while the gateway runs."""

    mode: Literal["hybrid", "hot", "restart", "off"] = "hybrid"
    """`off` reads the config only at start. The others all reload it live."""


class ControlUi(ConfigSection):
    """Settings for the dashboard."""

    enabled: bool = True
    """Whether the dashboard is served."""
    allowed_origins: tuple[str, ...] = ()
    """Where else the dashboard is opened, such as `https://madang.example.org`. `localhost` and IPs need no entry."""


class GatewaySettings(ConfigSection):
    """The `gateway` block."""

    port: int = Field(18789, ge=0, le=65535)
    """The port of the HTTP API."""
    bind: str = "loopback"
    """Where the HTTP API listens."""
    auth: Auth = Field(default_factory=Auth)
    control_ui: ControlUi = Field(default_factory=ControlUi)
    http: HttpSettings = Field(default_factory=HttpSettings)
    reload: Reload = Field(default_factory=Reload)


class Storage(ConfigSection):
    """The `storage` block."""

    url: Secret = None
    """`postgresql://...` to share the work between machines. SQLite when absent."""
