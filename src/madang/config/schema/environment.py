"""Keys for variables, and for where secrets come from."""

from typing import Literal

from pydantic import Field

from madang.config.schema.base import ConfigSection


class Environment(ConfigSection):
    """The `env` block."""

    vars: dict[str, str] = Field(default_factory=dict)
    """Variables, used where neither the process nor `.env` defines them."""


class SecretProvider(ConfigSection):
    """One source of secrets."""

    source: str | None = None
    """`env` or `file`."""
    path: str | None = None
    """The file that holds the secrets."""
    mode: Literal["json", "singleValue"] | None = None
    """`json`: a reference's id is a JSON pointer. `singleValue`: the file is the secret, and the id is `value`."""
    allowlist: tuple[str, ...] | None = None
    """The only variables that an `env` provider may read."""


class SecretSources(ConfigSection):
    """The `secrets` block."""

    providers: dict[str, SecretProvider] = Field(default_factory=dict)
    defaults: dict[str, str] = Field(default_factory=dict)
    """For each source, the provider of a reference that names none."""
