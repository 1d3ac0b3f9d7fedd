"""The senders whose pairing was approved."""

from collections.abc import Iterator

from madang.channels.policy.pairing import PairingRequest, Pairings
from madang.config.keys import loses_letters, normal_id, table_at
from madang.config.snapshot import Config
from madang.ops.openclaw.context import ImportContext
from madang.ops.openclaw.source import Tables

_SUFFIX = "-allowFrom.json"


async def bring_people(move: ImportContext, config: Config, state: Tables, pairings: Pairings) -> None:
    for channel, written, person in dict.fromkeys(_approved(move, config, state)):
        account = move.accounts.of(channel, written or "")
        if not loses_letters(account):  # else it is no account's name, and must not be read as `default`
            account = normal_id(account, "default")
        name = f"{person} on {channel}, account {account}"
        if (channel, account) in move.accounts.vacated:  # a bot that is added under that id must not admit them
            move.report.skip("sender", name, "Several accounts shared that id. Pair again with the one that is meant.")
            continue
        paired = await pairings.is_paired(f"{channel}:{account}", person)
        if person != "*" and move.wanted("sender", name, "paired", "paired" if paired else None):
            await pairings.approve(PairingRequest(channel, account, person, "", "", 0, ""))
            move.brought("sender", name, "paired")
            move.report.add("sender", name)


def _approved(move: ImportContext, config: Config, state: Tables) -> Iterator[tuple[str, str, str]]:
    rows = list(state.rows("channel_pairing_allow_entries", "ORDER BY sort_order"))
    yield from ((row["channel_key"], row["account_id"], row["entry"]) for row in rows)
    for file in () if rows else sorted((move.source.root / "credentials").glob(f"*{_SUFFIX}")):
        stem = file.name.removesuffix(_SUFFIX)
        # A channel's own name may hold a dash.
        named = (name for name in table_at(config.data, "channels") if f"{stem}-".startswith(f"{name}-"))
        channel = max(named, key=len, default=stem.partition("-")[0])
        people = []
        with move.reading("senders", file):
            people = [str(person).strip() for person in move.source.document(file).get("allowFrom", ())]
        yield from ((channel, stem[len(channel) + 1 :], person) for person in people if person)
