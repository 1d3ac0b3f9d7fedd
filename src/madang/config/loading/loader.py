"""From files to a Config: read, bring older keys up to date, resolve references, validate."""

import os
from collections.abc import Mapping
from copy import deepcopy
from itertools import starmap
from types import MappingProxyType
from typing import Any

from madang.config.home import Home
from madang.config.keys import deep_merge, table_at
from madang.config.loading.names import check_names
from madang.config.loading.references import ReferenceResolver, named_secrets
from madang.config.loading.tool_lists import check_tool_lists
from madang.config.loading.validation import validate
from madang.config.loading.walk import SchemaWalk
from madang.config.openclaw.fail_closed import UnsupportedRestriction, closure_for_unset
from madang.config.openclaw.renames import modernise
from madang.config.report import ConfigError, ConfigReport
from madang.config.roster import dotenv_folders, settle_roster
from madang.config.schema.agents import AgentSettings
from madang.config.schema.environment import Environment, SecretSources
from madang.config.snapshot import Config, Loaded
from madang.config.sources import ConfigDocument, ConfigSources, read_dotenv
from madang.core.masking import is_maskable
from madang.system.network import proxy_passwords

__all__ = ["ConfigError", "load_config", "parse_config"]

# Masking anything shorter would garble ordinary text.
_SHORTEST_SECRET = 4


def load_config(home: Home, environ: Mapping[str, str] = os.environ, sources: ConfigSources | None = None) -> Config:
    """The home's config, or the defaults if it has no file. Raises ConfigError."""
    sources = sources or ConfigSources()
    report = ConfigReport()
    env = layered(environ, read_dotenv(home.path, sources, report))
    return _build(ConfigDocument(home.config_file, env, sources, report).read(), home, env, sources, report)


def parse_config(data: Mapping[str, Any], home: Home, environ: Mapping[str, str] = MappingProxyType({})) -> Config:
    """A config from values in memory. Neither the config file nor `.env` is read."""
    return _build(deepcopy(dict(data)), home, dict(environ), ConfigSources(), ConfigReport())


def layered(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """The first definition wins, but an empty one, as service managers pass on, hides nothing."""
    return {**second, **{name: value for name, value in first.items() if value or name not in second}}


def _build(
    data: dict[str, Any], home: Home, env: dict[str, str], sources: ConfigSources, report: ConfigReport
) -> Config:
    modernise(data, report)
    references = ReferenceResolver(env, home.path, sources, report)
    walk = SchemaWalk(references, report)
    data = _resolve(data, walk)
    config = validate(Config, data, (), report, references.unavailable)
    config._loaded = Loaded(
        home=home,
        env=MappingProxyType(references.env),
        data=data,
        report=report,
        sources=sources,
        secrets=_secrets(references, data),
        unavailable=references.unavailable,
        closures=walk.closures,
        settings=_settings(data, references) or {"main": config.agents.defaults},
    )
    settle_roster(config)
    check_names(config)
    _check_access(config)
    report.raise_errors()
    return config


def _resolve(data: dict[str, Any], walk: SchemaWalk) -> dict[str, Any]:
    """`env` and `secrets` come first, because every other section may refer to them."""
    references = walk.references
    first = {}
    if "env" in data:
        first["env"] = walk.resolve(data.pop("env"), Environment, ("env",))
        variables = table_at(first, "env", "vars").items()
        usable = {name: str(value) for name, value in variables if ("env", "vars", name) not in references.unavailable}
        references.env = layered(references.env, usable)
    if "secrets" in data:
        first["secrets"] = walk.resolve(data.pop("secrets"), SecretSources, ("secrets",))
        references.settings = table_at(first, "secrets")
    return {**first, **walk.resolve(data, Config, ())}


def _settings(data: dict[str, Any], references: ReferenceResolver) -> dict[str, AgentSettings]:
    defaults = table_at(data, "agents", "defaults")
    settings = {}
    for agent_id, entry in table_at(data, "agents", "entries").items():
        # An agent that chooses its model does not inherit the fallbacks of another.
        merged = deep_merge(defaults, entry) | ({"model": entry["model"]} if "model" in entry else {})
        at = ("agents", "entries", agent_id)
        settings[agent_id] = validate(AgentSettings, merged, at, references.report, references.unavailable)
    return settings


def _secrets(references: ReferenceResolver, data: dict[str, Any]) -> frozenset[str]:
    known = [*references.secrets, *proxy_passwords(references.env)]
    guessed = named_secrets([dict(references.env), data])
    return frozenset(
        [secret for secret in known if len(secret) >= _SHORTEST_SECRET]
        + [secret for secret in guessed if is_maskable(secret)]
    )


def _check_access(config: Config) -> None:
    report = config.loaded.report
    config.loaded.closures += filter(None, starmap(closure_for_unset, config.loaded.unavailable.items()))
    check_tool_lists(config)
    path = ("gateway", "auth", "mode")
    mode = config.gateway.auth.mode
    if mode == "none":
        report.warn(path, 'is "none", which is not supported: the token is still required.')
    elif mode != "token":
        reason = report.describe(path, f'is "{mode}", which is not supported. The API is closed until it is "token".')
        config.loaded.closures.append(UnsupportedRestriction((("gateway", "auth"),), reason))
        report.warnings.append(reason)
    for index, owner in enumerate(config.commands.owner_allow_from):
        if ":" not in owner or owner.strip().endswith("*"):
            problem = "does not name one person on one channel, so it makes nobody an owner. Write <channel>:<id>."
            report.warn(("commands", "ownerAllowFrom", index), problem)


def read_agent_dotenv(config: Config, agent_id: str, sources: ConfigSources, report: ConfigReport) -> dict[str, str]:
    """An agent's own variables. Blocks."""
    values: dict[str, str] = {}
    for folder in dotenv_folders(config, agent_id):
        if folder.resolve() != config.home.path.resolve():  # the file there is the gateway's
            values |= read_dotenv(folder, sources, report)
    return values
