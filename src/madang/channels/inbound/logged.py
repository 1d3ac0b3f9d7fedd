"""How a message is kept in the channel log."""

from dataclasses import replace

from pydantic import ValidationError

from madang.channels.contract import Inbound
from madang.core.codec import adapter, decode, encode
from madang.store.channel_log import LoggedMessage

_LAST_MOMENT = 2.5e11  # dates end with the year 9999


def flaw_in(message: Inbound) -> str | None:
    """Adapters pass on a service's values unchecked, and one that cannot be read back would hold up its chat."""
    shape = adapter(Inbound)
    try:
        checked = shape.validate_python(shape.dump_python(message, warnings=False))
    except ValidationError as error:
        return f"its {'.'.join(map(str, error.errors()[0]['loc']))} has the wrong type"
    return None if abs(checked.at) < _LAST_MOMENT else "its time is not a date"


def as_logged(account: str, message: Inbound) -> LoggedMessage:
    return LoggedMessage(
        account, message.place.chat, message.place.thread or "", message.id, message.at, encode(message)
    )


def message_of(logged: LoggedMessage) -> Inbound:
    return decode(Inbound, logged.body)


def without_words(message: Inbound) -> Inbound:
    return replace(message, text="", forwarded=None, shared="", quote=None, attachments=())
