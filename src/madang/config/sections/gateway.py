"""Keys for the gateway process."""

from typing import Literal

from pydantic import Field

from madang.config.base import Secret, Section


class Auth(Section):
    """How callers authenticate to the gateway."""

    mode: Literal["token", "password", "trusted-proxy", "none"] = "token"
    """Only `token` works. `password` and `trusted-proxy` close the API; `none` still needs the token."""
    token: Secret = None
    """Bearer token for the HTTP API. Whoever holds it is the owner."""


class Switch(Section):
    """Something that is only on or off."""

    enabled: bool = True
    """False turns the endpoint off."""


class Endpoints(Section):
    """The optional HTTP endpoints."""

    chat_completions: Switch = Field(default_factory=Switch)


class Http(Section):
    """The `gateway.http` block."""

    endpoints: Endpoints = Field(default_factory=Endpoints)


class Reload(Section):
    """Whether config edits apply while the gateway runs."""

    mode: Literal["hybrid", "hot", "restart", "off"] = "hybrid"
    """`off` reads the config only at start. The others all reload it live."""


class ControlUi(Section):
    """Settings for the dashboard."""

    enabled: bool = True
    """Whether the dashboard is served."""
    allowed_origins: tuple[str, ...] = ()
    """Where else the dashboard is opened, such as `https://madang.example.org`. `localhost` and IPs need no entry."""


class Gateway(Section):
    """The `gateway` block."""

    port: int = Field(18789, ge=0, le=65535)
    """The port of the HTTP API."""
    bind: str = "loopback"
    """Where the HTTP API listens."""
    auth: Auth = Field(default_factory=Auth)
    control_ui: ControlUi = Field(default_factory=ControlUi)
    http: Http = Field(default_factory=Http)
    reload: Reload = Field(default_factory=Reload)


class Storage(Section):
    """The `storage` block."""

    url: Secret = None
    """`postgresql://...` to share the work between machines. SQLite when absent."""
