"""Finding a sender in the config's lists."""

from collections.abc import Iterable, Mapping

from madang.config.channel_traits import traits_of
from madang.config.snapshot import Config
from madang.core.identity import Sender

_GROUP = "accessgroup:"


def is_listed(config: Config, sender: Sender, entries: Iterable[str], *, bare_ids: bool = False) -> bool:
    """A bare id counts only with `bare_ids`, for a list that already belongs to the sender's channel."""
    spellings = {f"{sender.channel}:{sender.id}", f"channel:{sender.channel}:{sender.id}"}
    if bare_ids:
        spellings |= {"*", sender.id, f"id:{sender.id}", f"user:{sender.id}"}
    spellings = {spelling.lower() for spelling in spellings}
    return any(entry.strip().lower() in spellings or _in_group(config, sender, entry.strip()) for entry in entries)


def is_listed_by_channel(config: Config, sender: Sender, lists: Mapping[str, tuple[str, ...]]) -> bool:
    return is_listed(config, sender, (*lists.get(sender.channel, ()), *lists.get("*", ())), bare_ids=True)


def _in_group(config: Config, sender: Sender, entry: str) -> bool:
    if not entry.lower().startswith(_GROUP) or not (group := config.access_groups.get(entry[len(_GROUP) :])):
        return False
    if group.type != "message.senders":
        return False
    members = (*group.members.get(sender.channel, ()), *group.members.get("*", ()))
    return is_listed(config, sender, (m for m in members if not m.strip().lower().startswith(_GROUP)), bare_ids=True)


def sender_key(config: Config, sender: Sender, keys: Iterable[str]) -> str | None:
    """The most specific `toolsBySender` key that fits the sender."""
    by_spelling = {key.strip().lower().replace("username:@", "username:"): key for key in keys}
    own = [f"channel:{sender.channel}:{sender.id}", f"{sender.channel}:{sender.id}", f"id:{sender.id}", sender.id]
    if traits_of(sender.channel).phone_ids:
        own.append(f"e164:+{sender.id.partition('@')[0].lstrip('+')}")
    if sender.username and not sender.id.startswith("unverified:"):
        own.append(f"username:{sender.username.lstrip('@')}")
    own += [spelling for spelling, key in by_spelling.items() if _in_group(config, sender, key.strip())]
    own += [f"name:{sender.name}", "*"]
    return next((by_spelling[spelling.lower()] for spelling in own if spelling.lower() in by_spelling), None)
