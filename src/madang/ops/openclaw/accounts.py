"""Ids for accounts whose names have letters that an id cannot hold.

OpenClaw drops such letters, so "비서" and "코치" are both `default` there, and a binding for one also takes the other.
"""

from collections import Counter
from collections.abc import Mapping

from pydantic.alias_generators import to_camel

from madang.channels.policy.settings import manifest_of
from madang.config.keys import loses_letters, normal_id, table_at
from madang.core.codec import Json, short_hash
from madang.core.errors import MadangError
from madang.core.hangul import romanised
from madang.system.spellings import folded_name

_NO_CHANNEL = ("none", "last", "owner")  # what a delivery has in place of one


class AccountIds:
    """Each renamed account's id, by channel and name."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], str] = {}
        self.vacated: set[tuple[str, str]] = set()  # by channel, the ids that were shared and are now nobody's

    def choose(self, channel: str, keys: Json, env: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
        """An account keeps the id that it had in OpenClaw, where its pairings and sessions are, unless that was shared.

        `earlier` has the ids that the last import gave, which stay.
        """
        taken = ids_in(channel, keys, env)
        renamed = list(filter(loses_letters, table_at(keys, "accounts")))
        sharing = Counter(normal_id(name, "default") for name in renamed)
        chosen = {}
        for name in sorted(renamed, key=lambda name: name not in earlier):
            theirs = normal_id(name, "default")
            spelled = normal_id(romanised(_plain(name)))
            wishes = (
                earlier.get(name),
                theirs if sharing[theirs] == 1 else None,
                None if spelled in sharing else spelled,
            )
            free = (id for id in wishes if id and id not in taken)
            chosen[name] = next(free, f"{spelled[:50] or 'account'}-{short_hash(name, 6)}")
            taken.add(chosen[name])
            self._ids[channel, _plain(name)] = chosen[name]
        self.vacated |= {(channel, id) for id in sharing if id not in taken}
        return chosen

    def of(self, channel: object, name: str) -> str:
        """What to write for a name. Without a channel, as with `last`, it may be that of any."""
        where = str(channel).strip().lower()
        if found := self._ids.get((where, _plain(name))):
            return found
        ids = {id for (_, known), id in self._ids.items() if known == _plain(name)}
        return ids.pop() if len(ids) == 1 and where in _NO_CHANNEL else name

    def within(self, part: Json) -> Json:
        """A delivery or an alert, with its account renamed."""
        name = part.get("accountId")
        return part | {"accountId": self.of(part.get("channel"), name)} if isinstance(name, str) else part


def ids_in(channel: str, keys: Json, env: Mapping[str, str]) -> set[str]:
    """Those of the channel's accounts that need no renaming."""
    ids = {normal_id(name, "default") for name in table_at(keys, "accounts") if not loses_letters(name)}
    return ids | {"default"} if _has_own_bot(channel, keys, env) else ids


def _plain(name: str) -> str:
    return folded_name(name.strip())


def _has_own_bot(channel: str, keys: Json, env: Mapping[str, str]) -> bool:
    """Credentials at a channel's top level, or in its variables, are the account `default`."""
    try:
        manifest = manifest_of(channel)
    except MadangError:
        return False  # it is not installed, so none of its accounts will start
    return any(keys.get(to_camel(name)) or env.get(manifest.env.get(name, "")) for name in manifest.credentials)
