"""The accounts that a config describes, each with the keys that it inherits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from madang.channels.contract import AccountSettings, Manifest, Place
from madang.config.keys import normal_id
from madang.config.remembered import per_config
from madang.config.schema.channels import PLUGIN_GROUP
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.core.identity import Route, SessionKey
from madang.runtime import routing
from madang.system import plugins

M = TypeVar("M", bound=BaseModel)


def manifest_of(channel: str) -> Manifest[Any]:
    if channel not in (installed := plugins.registered(PLUGIN_GROUP)):
        raise MadangError(f'There is no channel "{channel}". The channels are: {", ".join(installed)}.')
    manifest: Manifest[Any] = plugins.load(PLUGIN_GROUP, channel)
    return manifest


def laid_over(base: M, over: BaseModel, skip: tuple[str, ...] = ()) -> M:
    """`base` with the keys that `over` really sets. Sections merge; lists and maps replace."""
    update = {}
    for name in (over.model_fields_set & type(base).model_fields.keys()) - {*skip}:
        old = getattr(base, name)
        new = getattr(over, name)
        update[name] = laid_over(old, new) if isinstance(old, BaseModel) and isinstance(new, BaseModel) else new
    return base.model_copy(update=update)


@dataclass(frozen=True)
class ConfiguredAccount:
    """One chat account with the settings that apply to it."""

    config: Config
    manifest: Manifest[Any]
    id: str
    settings: AccountSettings
    key_path: str  # where its keys are written, for advice
    # If its channel's accounts are on several networks: the `allowFrom` that was written for this one's network.
    known_here: tuple[str, ...] | None = None
    other_network: str = ""  # and its network, unless that is the one at the channel's top level

    @property
    def channel(self) -> str:
        return self.manifest.name

    @property
    def name(self) -> str:
        return f"{self.channel}:{self.id}"

    @cached_property
    def connection(self) -> object:
        """What the adapter was built from. A change of any other key needs no reconnect."""
        own = set(self.manifest.settings.model_fields) - set(AccountSettings.model_fields) - {self.manifest.rooms_key}
        return {name: getattr(self.settings, name) for name in {*own, "api_root"}}

    def check(self) -> tuple[str, ...]:
        """Warnings about this account. Raises MadangError if it must not start."""
        lacking = self.manifest.missing
        missing = (
            lacking(self.settings)
            if lacking
            else [n for n in self.manifest.credentials if not getattr(self.settings, n)]
        )
        if missing:
            keys = [f"{self.key_path}.{to_camel(name)}" for name in missing]
            why = next(filter(None, map(self.config.unavailable, keys)), None)
            advice = f"Set {' and '.join(keys)}; `madang channels add {self.channel}` tells how."
            raise MadangError(why or f"{self.manifest.unset_notice} {advice}".lstrip())
        self._check_own_bot()
        warnings = routing.check_account(self.config, self.channel, self.id)
        if self.settings.dm_policy == "open" and "*" not in self.settings.allow_from:
            warnings += (f'dmPolicy "open" admits everyone only with "*" in {self.key_path}.allowFrom.',)
        return warnings

    def _check_own_bot(self) -> None:
        """The first account to name a bot keeps it."""
        earlier = takewhile(lambda other: other.name != self.name, _accounts_of(self.config, self.manifest))
        for other in (each for each in earlier if each.settings.enabled):
            for name in self.manifest.exclusive if other.settings.api_root == self.settings.api_root else ():
                if (value := getattr(self.settings, name)) and value == getattr(other.settings, name):
                    raise MadangError(
                        f"{self.key_path}.{to_camel(name)} is the same as that of {other.name}, so either persona "
                        "could answer. Give each account a bot of its own."
                    )

    def route(self, place: Place, roles: tuple[str, ...] = (), *, from_owner: bool = False) -> Route:
        own_session = not place.parent and (place.peer.kind != "direct" or self.manifest.direct_threads)
        thread = place.thread if own_session else None
        source = routing.MessageOrigin(
            self.channel, self.id, place.peer, place.parent, place.guild, place.team, roles, thread
        )
        route = routing.route(self.config, source, from_owner=from_owner)
        person = f"direct:{place.peer.id.lower()}"
        if self.other_network and not from_owner and route.session.rest in (person, f"{self.channel}:{person}"):
            # On another network the same id is someone else's.
            return replace(route, session=SessionKey(route.session.agent, f"{self.channel}:{self.id}:{person}"))
        return route


@per_config
def configured(config: Config) -> Mapping[str, ConfiguredAccount]:
    """Every account, disabled ones too, by `<channel>:<id>`."""
    names = (name for name in config.channels if name != "defaults")
    return {each.name: each for name in names for each in _accounts_of(config, manifest_of(name))}


def _accounts_of(config: Config, manifest: Manifest[Any]) -> list[ConfiguredAccount]:
    top = config.channels[manifest.name]
    path = f"channels.{manifest.name}"
    base = manifest.settings()
    if defaults := config.channels.get("defaults"):
        base = laid_over(base, defaults)
    from_env = {name: value for name, variable in manifest.env.items() if (value := config.env.get(variable))}
    # A reference that could not be resolved must not fall back to some other bot's token.
    from_env = {name: value for name, value in from_env.items() if not config.unavailable(f"{path}.{to_camel(name)}")}
    first = laid_over(base.model_copy(update=from_env), top)
    inherited = laid_over(base, top, skip=manifest.credentials)
    accounts = {}
    own_lists = set()
    given = (getattr(first, name) or config.unavailable(f"{path}.{to_camel(name)}") for name in manifest.credentials)
    if not top.accounts or any(given):
        accounts["default"] = ConfiguredAccount(config, manifest, "default", first, path)
    for written, own in top.accounts.items():
        id = normal_id(written, "default")
        settings = laid_over(first if id == "default" else inherited, own)
        settings = settings.model_copy(update={"enabled": top.enabled and settings.enabled})
        accounts[id] = ConfiguredAccount(config, manifest, id, settings, f"{path}.accounts.{written}")
        if "allow_from" in own.model_fields_set:
            own_lists.add(id)
    network = manifest.network
    if not network or len({network(each.settings) for each in accounts.values()}) < 2:
        return list(accounts.values())
    own_lists |= {id for id, each in accounts.items() if network(each.settings) == network(first)}
    return [
        replace(
            it,
            known_here=it.settings.allow_from if it.id in own_lists else (),
            other_network="" if network(it.settings) == network(first) else network(it.settings),
        )
        for it in accounts.values()
    ]
