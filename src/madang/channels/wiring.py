"""What the parts of this package share, and how a message is kept in the log."""

from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from madang.channels.contract import Inbound, Webhook
from madang.channels.pairing import Pairings
from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import adapter, decode, encode
from madang.core.extensions import Extensions
from madang.runtime import Runtime
from madang.spending.meter import SpendingMeter
from madang.store import Store
from madang.store.channel_log import ChannelLog, LoggedMessage
from madang.system.http import Http

STATUS_RECORDS = "channel_status"
_LAST_MOMENT = 2.5e11  # dates end with the year 9999


@dataclass(slots=True)
class Wiring:
    """The services that the channel code shares."""

    config: LiveConfig
    store: Store
    clock: Clock
    http: Http
    runtime: Runtime
    extensions: Extensions
    meter: SpendingMeter
    webhooks: dict[str, Webhook] = field(default_factory=dict)

    @property
    def log(self) -> ChannelLog:
        return ChannelLog(self.store.db, self.clock)

    @property
    def pairings(self) -> Pairings:
        return Pairings(self.store.records, self.clock)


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
    return replace(message, text="", forwarded=None, quote=None, attachments=())
