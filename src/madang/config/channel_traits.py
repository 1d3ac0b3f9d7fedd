"""The part of a channel's manifest that routing, rights and the config read. They know no service by name."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from madang.config.schema.channels import PLUGIN_GROUP
from madang.core.errors import MadangError
from madang.core.identity import ChatKind
from madang.system import plugins


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelTraits:
    """How a service writes the ids of people and rooms. Every `Manifest` has these fields."""

    person: Callable[[str], str] = str  # an allowlist entry, without its `<channel>:`, as an `Author.id`
    peer_id: Callable[[str], str] = str  # a binding's `match.peer.id` as a `Peer.id`
    short_names: tuple[str, ...] = ()  # what may stand for the channel's name before an owner's id
    phone_ids: bool = False  # people's ids are phone numbers, which `e164:` keys match
    case_sensitive_rooms: tuple[ChatKind, ...] = ()  # the kinds of room whose ids keep their case in a session key
    topic_agents: bool = False  # `groups.<chat>.topics.<id>.agentId` chooses the agent for `<chat>:topic:<id>`


def traits_of(channel: str) -> ChannelTraits:
    """The defaults, unless such a channel is installed. Imports a manifest, never an SDK."""
    if channel in plugins.registered(PLUGIN_GROUP):
        with suppress(MadangError):  # the config check reports a plugin that does not load
            manifest: ChannelTraits = plugins.load(PLUGIN_GROUP, channel)
            return manifest
    return ChannelTraits()


def full_name(name: str) -> str:
    """The channel that a short name stands for. Any other name stays as it is."""
    installed = plugins.registered(PLUGIN_GROUP)
    if name in installed:
        return name
    return next((channel for channel in installed if name in traits_of(channel).short_names), name)
