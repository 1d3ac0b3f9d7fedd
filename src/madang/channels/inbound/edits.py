"""An edit waits in the channel log as a message of its own, so it is judged after the message that it changes."""

from dataclasses import replace

from madang.channels.contract import Inbound
from madang.channels.inbound.logged import as_logged, message_of
from madang.core.codec import encode, short_hash
from madang.store.channel_log import ChannelLog, LoggedMessage, State


async def as_arrived(log: ChannelLog, account: str, message: Inbound) -> LoggedMessage:
    """The row to store for a message. A repeat that has gained a mention is an edit, too."""
    if message.mentioned and not message.edited:
        known = (await log.get(account, message.place.chat, message.id)).get(message.id)
        if known and known.state == "skipped" and not message_of(known).mentioned:
            message = replace(message, edited=True)
    row = as_logged(account, message)
    return replace(row, id=f"{row.id}#edit-{short_hash(row.body, 12)}") if message.edited else row


def _as_context(row: LoggedMessage, edit: Inbound) -> LoggedMessage:
    """A skipped message of its own, which the next turn is shown."""
    text = f"(Message {edit.id} was edited, and now reads:) {edit.text}"
    note = Inbound(row.id, edit.place, edit.author, text, max(edit.at, row.stored_at), edited=True)
    return as_logged(row.account, note)


async def apply_edit(log: ChannelLog, row: LoggedMessage) -> None:
    """Have a skipped message judged again with its new words. One that was answered is never answered again."""
    edit = message_of(row)
    known = await log.whole(row.account, row.chat, edit.id)
    revised = None
    state: State = "pending"
    reason = row.reason
    if known is None and edit.mentioned:  # some services show a bot only the messages that mention it
        revised = as_logged(row.account, edit)
    elif known and known.state == "skipped" and (old := message_of(known)).author.id == edit.author.id:
        # Of a message that came in pieces, the edit holds only one.
        text = edit.text if old.batch is None or old.text in edit.text else f"{old.text}\n{edit.text}"
        new = replace(old, text=text, mentioned=edit.mentioned, mentions_others=edit.mentions_others)
        revised = replace(known, body=encode(replace(new, mentions=edit.mentions, edited=True)))
    elif known and known.state == "submitted" and (old := message_of(known)).author.id == edit.author.id:
        is_same = edit.text == old.text if old.batch is None else edit.text in old.text
        revised = None if is_same else _as_context(row, edit)
        state = "skipped"
        reason = "It is an edit of a message that was answered."
    # A bot's edits are its growing draft.
    counts = revised and edit.author.verified and not edit.author.bot
    await log.revise(row, replace(revised, state=state, reason=reason) if revised and counts else None)
