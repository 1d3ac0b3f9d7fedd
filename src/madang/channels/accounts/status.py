"""What is stored about each account, and about messages that got no answer."""

from contextlib import suppress

from madang.channels.inbound.account import STATUS_RECORDS
from madang.channels.inbound.logged import message_of
from madang.channels.policy.settings import configured
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError, StorageError
from madang.store import Store


async def account_statuses(config: Config, store: Store, *, running: bool) -> list[Json]:
    stored = await store.records.all(STATUS_RECORDS)
    log = store.channel_log
    statuses = []
    for name, account in configured(config).items():
        heard = await log.last_heard(name)
        status: Json = {
            "channel": account.channel,
            "account": account.id,
            "state": "starting",
            "since": None,
            "botName": None,
        }
        status |= {"lastError": None, "lastErrorAt": None, **stored.get(name, {}), "warnings": []}
        status["botName"] = status["botName"] or status.get("botId")
        status["lastEventAt"] = heard.stored_at if heard else None
        if not account.settings.enabled:
            status["state"] = "disabled"
        else:
            status["state"] = status["state"] if running else "stopped"
            try:
                status["warnings"] = list(account.check())
            except MadangError as error:
                status |= {"state": "failed", "lastError": str(error)}
        statuses.append(status)
    return statuses


async def mark_stopped(store: Store) -> None:
    """A gateway that was killed leaves its accounts' states behind, and `ready` among them."""
    with suppress(StorageError):
        for name, stored in (await store.records.all(STATUS_RECORDS)).items():
            if stored.get("state") != "stopped":
                await store.records.put(STATUS_RECORDS, name, stored | {"state": "stopped"})


async def unanswered(store: Store, limit: int = 20, channel: str | None = None) -> list[Json]:
    """Newest first. A refused message has no text: it was never kept."""
    rows = await store.channel_log.unanswered(limit, f"{channel}:" if channel else "")
    return [
        {
            "id": row.source_id,
            "account": row.account,
            "chat": row.chat,
            "thread": row.thread or None,
            "sender": message.author.id,
            "senderName": message.author.name,
            "at": row.at,
            "text": message.whole_text,
            "state": row.state,
            "reason": row.reason,
        }
        for row, message in ((row, message_of(row)) for row in rows)
    ]
