"""The config of a running gateway, for commands to use while the one on disk is broken or gone.

The gateway lends the text of its files from memory, so no copy of a secret is ever stored.
"""

import json
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.config.report import ConfigError
from madang.config.running.pidfile import presence
from madang.config.snapshot import Config
from madang.config.sources import ConfigSources
from madang.core.codec import Json

ROUTE = "/api/config/last-good"
_ASK_SECONDS = 30


def lent(config: Config) -> Json:
    """Paths start at the home, which a command may know by another name, as through a link or a container's mount."""

    def named(file: Path) -> str:
        return str(file.relative_to(config.home.path) if file.is_relative_to(config.home.path) else file)

    texts = config.loaded.sources.texts
    return {"file": named(config.home.config_file), "texts": {named(file): text for file, text in texts.items()}}


def config_in_force(home: Home) -> tuple[Config, ConfigError | None]:
    """The config on disk; or else the gateway's, and what is wrong on disk. Raises that if there is no gateway."""
    try:
        return config_on_disk(home), None
    except ConfigError as fault:
        if sources := _borrowed(home):
            with suppress(ConfigError):
                return load_config(home, sources=sources), fault
        raise


def config_on_disk(home: Home, environ: Mapping[str, str] = os.environ, sources: ConfigSources | None = None) -> Config:
    """As `load_config`, but the defaults do not stand in for a file that a gateway still runs on."""
    refuse_if_gone(home)
    return load_config(home, environ, sources)


def refuse_if_gone(home: Home) -> None:
    """A file that is missing under a running gateway does not make a new home: a new file would replace its config."""
    file = home.config_file
    if not os.path.lexists(file) and (sources := _borrowed(home)) and sources.has(file):
        raise ConfigError(f"{file} is gone. Put it back, or stop the gateway to start afresh.")


def _borrowed(home: Home) -> ConfigSources | None:
    host = presence(home)
    if not host or host.pid == os.getpid():  # this blocks, so a gateway in this process could not answer
        return None
    from http.client import HTTPConnection, HTTPException

    try:
        with closing(HTTPConnection(host.url.removeprefix("http://"), timeout=_ASK_SECONDS)) as connection:
            connection.request("GET", ROUTE, headers={"Authorization": f"Bearer {host.token}"})
            response = connection.getresponse()
            files = json.load(response) if response.status == 200 else None
    except (OSError, HTTPException, ValueError):
        return None
    if not files or home.path / files["file"] != home.config_file:
        return None
    return ConfigSources({home.path / name: text for name, text in files["texts"].items()}, on_disk=False)
