"""What the parts of this package share, and how a message is kept in the log."""

from dataclasses import dataclass, field, replace

from madang.agent.spending.meter import SpendingMeter
from madang.channels.contract import Inbound, Webhook
from madang.channels.pairing import Pairings
from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import decode, encode
from madang.core.extensions import Extensions
from madang.runtime import Runtime
from madang.store import Store
from madang.store.channel_log import ChannelLog, Logged
from madang.system.http import Http


@dataclass(slots=True)
class Wiring:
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


def as_logged(account: str, message: Inbound) -> Logged:
    return Logged(account, message.place.chat, message.place.thread or "", message.id, message.at, encode(message))


def message_of(logged: Logged) -> Inbound:
    return decode(Inbound, logged.body)


def without_words(message: Inbound) -> Inbound:
    return replace(message, text="", quote=None, attachments=())
