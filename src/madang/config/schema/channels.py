"""Keys for chat services and who may use them. A service's own keys are declared beside its manifest."""

from collections.abc import Mapping
from functools import cache
from types import GenericAlias
from typing import Any, Literal

from pydantic import Field, create_model, model_validator

from madang.config.schema.base import ConfigSection, Regex
from madang.core.errors import MadangError
from madang.core.identity import ChatKind
from madang.system import plugins

PLUGIN_GROUP = "madang.channels"
GroupPolicy = Literal["allowlist", "open", "disabled"]
ReplyToMode = Literal["off", "first", "all", "batched"]
AllowBots = bool | Literal["mentions"]


class LoopProtection(ConfigSection):
    """Limits on bots that answer each other."""

    enabled: bool = True
    """Count bots' messages in each conversation, and skip those beyond the limits."""
    max_events_per_window: int = Field(20, ge=1)
    """Bots' messages that are answered within `windowSeconds`."""
    window_seconds: float = Field(60, gt=0)
    """The time over which they are counted."""
    cooldown_seconds: float = Field(60, ge=0)
    """How long bots are skipped after that."""
    max_hops: int = Field(20, ge=1)
    """Messages from bots that are answered in a row, however slowly, before a person must speak."""


class RoomTools(ConfigSection):
    """The tools that are allowed or denied in a room."""

    allow: tuple[str, ...] | None = None
    """Only these tools here."""
    deny: tuple[str, ...] = ()
    """Never these tools here."""


class RoomSettings(ConfigSection):
    """A key that is left out is taken from the wider entry, then from the account."""

    enabled: bool = True
    """False closes this room or chat."""
    group_policy: GroupPolicy | None = None
    """Overrides the account's."""
    require_mention: bool | None = None
    """Overrides the account's."""
    ignore_other_mentions: bool | None = None
    """Skip a message that mentions someone else and not the bot."""
    users: tuple[str, ...] | None = None
    """Who may talk to the agent in this room."""
    allow_from: tuple[str, ...] | None = None
    """The same as `users`."""
    roles: tuple[str, ...] | None = None
    """People with one of these roles may talk here."""
    allow_bots: AllowBots | None = None
    """Overrides the account's."""
    bot_loop_protection: LoopProtection | None = None
    reply_to_mode: ReplyToMode | None = None
    """Overrides the account's."""
    system_prompt: str | None = None
    """Added to the system prompt in this room."""
    tools: RoomTools | None = None
    skills: tuple[str, ...] | None = None
    """Narrows the agent's skills in this room, by name or `*` glob. When absent, all of them; `[]` is none."""


class DirectSettings(ConfigSection):
    """An account's settings for direct messages."""

    enabled: bool = True
    """False refuses all direct messages."""


class Streaming(ConfigSection):
    """Whether and how often a reply is shown as it grows."""

    mode: Literal["off", "partial", "block", "progress"] = "partial"
    """`partial` previews the text as it comes, `block` by whole paragraphs, `progress` names the tool at work."""
    interval_seconds: float = Field(1.5, gt=0)
    """The wait before the first preview and between its edits."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {"mode": "partial" if value else "off"}
        return {"mode": value} if isinstance(value, str) else value


class ImplicitMentions(ConfigSection):
    """What counts as a mention without naming the agent."""

    reply_to_bot: bool = True
    """A reply to the bot counts as a mention."""
    thread_participation: bool = True
    """So does a message in a thread where the bot has spoken."""


class CatchUpSettings(ConfigSection):
    """How much is fetched after time offline."""

    max_age_minutes: float = Field(24 * 60, ge=0)
    """A missed message that is older is listed as unanswered."""
    max_messages: int = Field(200, ge=0)
    """The most missed messages that are answered in one chat."""


class Actions(ConfigSection):
    """What the `message` tool may do through this account."""

    send: bool = True
    """Whether the `message` tool may send through this account."""
    reactions: bool = True
    """Whether it may react."""
    read: bool = True
    """Whether it may read history."""


class AccountSettings(ConfigSection):
    """The keys that every channel has. An account inherits its channel's, but for credentials."""

    enabled: bool = True
    """False keeps the account from starting."""
    name: str | None = None
    """A label. On e-mail, it is the sender's name."""
    api_root: str | None = None
    """Another base URL for the service."""
    dm_policy: Literal["pairing", "allowlist", "open", "disabled"] = "pairing"
    """Who may send direct messages. `open` also needs `*` in `allowFrom`."""
    allow_from: tuple[str, ...] = ()
    """Ids, `accessGroup:<name>` or `*`."""
    dm: DirectSettings = Field(default_factory=DirectSettings)
    direct: dict[str, RoomSettings] = Field(default_factory=dict)
    """`tools`, `skills` and `systemPrompt` for direct chats, by person or `*`."""
    group_policy: GroupPolicy = "allowlist"
    """Which rooms are answered: the listed ones, all or none."""
    group_allow_from: tuple[str, ...] | None = None
    """Who may talk in a listed room that has no list of its own. Default: `allowFrom`."""
    groups: Mapping[str, RoomSettings] = Field(default_factory=dict)
    require_mention: bool = True
    """In a room, answer only when addressed."""
    implicit_mentions: ImplicitMentions = Field(default_factory=ImplicitMentions)
    context_visibility: Literal["allowlist", "all"] = "allowlist"
    """Whose messages may be shown to the model as context."""
    allow_bots: AllowBots = False
    """Whether other bots are answered. `mentions`: only when they mention this one."""
    bot_loop_protection: LoopProtection = Field(default_factory=LoopProtection)
    history_limit: int | None = Field(None, ge=0)
    """Skipped messages of a room that are given as context. Default: `messages.groupChat.historyLimit`."""
    reply_to_mode: ReplyToMode = "off"
    """Other than `off`: answer in a thread on Slack and Matrix, and quote the question elsewhere."""
    reply_to_mode_by_chat_type: dict[ChatKind, ReplyToMode] = Field(default_factory=dict)
    """The same, for `direct`, `group` or `channel` chats."""
    streaming: Streaming = Field(default_factory=Streaming)
    link_preview: bool = False
    """Let the service fetch the links in a post and show previews. A link can carry private facts to its site."""
    text_chunk_limit: int | None = Field(None, ge=100)
    """A lower limit than the service's own for one message, in the service's unit."""
    media_max_mb: float = Field(20, gt=0)
    """The largest file that is fetched from a message. Unless this is set, a picture may have 100 MB."""
    catch_up: CatchUpSettings = Field(default_factory=CatchUpSettings)
    stale_seconds: float = Field(55, gt=0)
    """A link that shows no sign of life for this long is replaced."""
    actions: Actions = Field(default_factory=Actions)


class ChannelSettings(ConfigSection):
    """`channels.<name>`. The real model also has every key of the channel's own account settings."""

    default_account: str | None = None
    """The account that sends when none is named."""
    accounts: Mapping[str, Any] = Field(default_factory=dict)


class ChannelDefaults(ConfigSection):
    """`channels.defaults`."""

    group_policy: GroupPolicy = "allowlist"
    """For each channel that sets none."""
    context_visibility: Literal["allowlist", "all"] = "allowlist"
    """For each channel that sets none."""
    bot_loop_protection: LoopProtection = Field(default_factory=LoopProtection)


@cache
def channel_model(name: str) -> type[ConfigSection] | None:
    """The model of `channels.<name>`, or None if no such channel is installed. Imports a manifest, never an SDK."""
    if name == "defaults":
        return ChannelDefaults
    try:
        settings = plugins.load(PLUGIN_GROUP, name).settings
    except MadangError:
        return None
    accounts: Any = (GenericAlias(dict, (str, settings)), Field(default_factory=dict))
    bases: tuple[type[ConfigSection], ...] = (settings, ChannelSettings)
    return create_model(f"{name.title()}Channel", __base__=bases, accounts=accounts)


class AccessGroup(ConfigSection):
    """A named list of senders."""

    type: str = "message.senders"
    """Only `message.senders` is understood; a group of another type matches nobody."""
    members: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The people's ids, by channel."""


class GroupChat(ConfigSection):
    """How an agent listens in rooms."""

    mention_patterns: tuple[Regex, ...] | None = None
    """Regular expressions that count as a mention. Default: the agent's `identity.name`."""
    history_limit: int | None = Field(None, ge=0)
    """How many earlier messages of a room the model is shown, unless the account says."""
