"""Whether each account reaches the agent that was meant. The router itself is asked, so the two cannot disagree."""

from collections.abc import Iterator
from functools import partial

from madang.channels.policy.settings import ConfiguredAccount, configured
from madang.config.channel_traits import traits_of
from madang.config.editing.editor import edit_config
from madang.config.keys import normal_id
from madang.config.schema.bindings import Match
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.core.identity import ChatKind, Peer
from madang.findings import Finding, Severity
from madang.runtime.routing import MessageOrigin, account_notes, route

ANYONE = "madang-doctor-probe"  # an id that no config names
_ADVICE = "Add to bindings: "
_KINDS: tuple[ChatKind, ...] = ("direct", "group")


def enabled_accounts(config: Config) -> list[ConfiguredAccount]:
    return [account for account in configured(config).values() if account.settings.enabled]


def check_accounts(config: Config) -> Iterator[Finding]:
    for account in enabled_accounts(config):
        notes = account_notes(config, account.channel, account.id)
        refused = account_notes(config, account.channel, account.id, only_refusal=True)
        severity: Severity = "error" if refused else "warning"
        for note in notes:
            problem, advice, binding = note.partition(_ADVICE)
            if advice:
                repair = partial(_bind, account) if _is_plainly_meant(account) else None
                yield Finding("routing.default", severity, problem.strip(), advice + binding, repair)
            else:
                yield Finding("channel.account", severity, note, f"Edit {account.key_path}.")
        try:
            for warning in account.check():
                if warning not in notes:
                    yield Finding("channel.account", "warning", warning, f"Edit {account.key_path}.")
        except MadangError as error:
            if str(error) not in notes:
                yield Finding("channel.account", "error", f"The account {account.name} cannot start.", str(error))


def _is_plainly_meant(account: ConfiguredAccount) -> bool:
    """It has an agent's very id. Bindings for some of its chats could be a limit that is meant, so none may exist."""
    config = account.config
    return account.id in config.agent_ids and not any(_names(each.match, account) for each in config.bindings)


def _names(match: Match, account: ConfiguredAccount) -> bool:
    named = match.account_id == "*" or normal_id(match.account_id, "default") == account.id
    return named and match.channel.lower() == account.channel


def _bind(account: ConfiguredAccount) -> None:
    binding = {"agentId": account.id, "match": {"channel": account.channel, "accountId": account.id}}
    with edit_config(account.config.home, account.config.env) as draft:
        draft.set("bindings", [*(draft.get("bindings") or []), binding])


def check_bindings(config: Config) -> Iterator[Finding]:
    accounts = configured(config).values()
    for index, binding in enumerate(config.bindings):
        match = binding.match
        name = f'bindings[{index}], for "{binding.agent_id}",'
        winners = [route(config, inbound).binding for inbound in messages_for(match)]
        if index not in winners:
            first = winners[0]
            rival = "a topic's agentId" if first is None else f'bindings[{first}] ("{config.bindings[first].agent_id}")'
            message = f"{name} is shadowed: {rival} takes every message that it matches."
            yield Finding("binding.shadowed", "warning", message, "Remove one, move it up, or narrow the other.")
        ids = [account.id for account in accounts if account.channel == match.channel.lower()]
        if ids and not any(_names(match, account) for account in accounts):
            named = match.account_id or "default"
            message = f'{name} names the {match.channel} account "{named}", which is not set up.'
            fix = f'Set its match.accountId to one of {", ".join(ids)}, or to "*".'
            yield Finding("binding.unused", "warning", message, fix)


def messages_for(match: Match) -> Iterator[MessageOrigin]:
    """The most general messages that a binding matches. If it wins none of these, it wins none at all."""
    account = ANYONE if (match.account_id or "").strip() == "*" else match.account_id or "default"
    peers = [Peer(kind, ANYONE) for kind in (_KINDS[1:] if match.guild_id else _KINDS)]
    if match.peer:
        id = ANYONE if match.peer.id == "*" else traits_of(match.channel.lower()).peer_id(match.peer.id)
        peers = [Peer(match.peer.kind, id)]
    held: list[tuple[str, ...]] = [(role,) for role in match.roles]
    for peer in peers:
        for roles in held or [()]:
            yield MessageOrigin(match.channel, account, peer, None, match.guild_id, match.team_id, roles)
