"""E-mail: its keys and its manifest."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from madang.channels.contract import AccountSettings, Manifest, Peer, Place, Secret
from madang.config.schema.base import NONE_IF_UNSET, ConfigSection
from madang.config.schema.channels import ReplyToMode
from madang.core.errors import MadangError

ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^{|}~-]+@[\w.-]+", re.ASCII)


def _address(text: str) -> str:
    if not ADDRESS.fullmatch(text := text.strip()):
        raise ValueError("write a bare address, such as bot@example.org")
    return text.lower()


Address = Annotated[str, AfterValidator(_address)]


class ImapSettings(ConfigSection):
    """How to reach the IMAP server."""

    port: int = Field(993, ge=1, le=65535)
    """The IMAP server's port."""
    secure: bool | None = None
    """TLS from the first byte, and otherwise STARTTLS. Default: true, but on port 143."""
    mailbox: str = "INBOX"
    """The folder that is read."""


class SmtpSettings(ConfigSection):
    """How to reach the SMTP server."""

    port: int = Field(587, ge=1, le=65535)
    """The SMTP server's port."""
    secure: bool | None = None
    """TLS from the first byte, and otherwise STARTTLS. Default: true on port 465."""


class SenderProof(ConfigSection):
    """How a sender's address must be authenticated."""

    trusted_authserv_ids: tuple[str, ...] = ()
    """The name that starts your provider's `Authentication-Results` header. Gmail's and Fastmail's are known."""
    required: bool = True
    """False lets `allowFrom: ["*"]` admit mail that no server vouches for. Its sender is never an owner."""


class EmailSettings(AccountSettings):
    """Settings for an e-mail account."""

    address: Annotated[Address | None, NONE_IF_UNSET] = None
    """The bot's own address."""
    aliases: tuple[Address, ...] = ()
    """Other addresses that reach this mailbox."""
    user: str | None = None
    """The login at both servers. Default: `address`."""
    password: Secret = None
    """For both servers. Many providers want an app password."""
    imap_host: Annotated[str | None, NONE_IF_UNSET] = None
    """The server that mail is read from."""
    smtp_host: Annotated[str | None, NONE_IF_UNSET] = None
    """The server that mail is sent through."""
    imap: ImapSettings = Field(default_factory=ImapSettings)
    smtp: SmtpSettings = Field(default_factory=SmtpSettings)
    ca_file: str | None = None
    """The full path of the certificate authority of servers that the system does not trust."""
    sender_auth: SenderProof = Field(default_factory=SenderProof)
    max_mails_per_day: int = Field(100, ge=1)
    """How many mails of one sender are answered in 24 hours. It ends a loop with an undeclared robot."""
    # A code for every stranger would answer spam.
    dm_policy: Literal["pairing", "allowlist", "open", "disabled"] = "allowlist"
    """Who may write. With `pairing`, a stranger whose address is proven gets a code."""
    reply_to_mode: ReplyToMode = "all"
    """As on other channels, with another default."""
    stale_seconds: float = Field(180, gt=0)
    """A link that shows no sign of life for this long is replaced."""


def _person(entry: str) -> str:
    return re.sub("^(?:user:|mailto:)+", "", entry.strip().lower())


def _target(text: str) -> Place:
    if not ADDRESS.fullmatch(address := _person(text)):
        raise MadangError(f"{text!r} is not an e-mail target. Use one bare address, such as kim@example.org.")
    return Place(address, Peer("direct", address))


def _missing(settings: EmailSettings) -> Sequence[str]:
    return [name for name in ("address", "password", "imap_host", "smtp_host") if not getattr(settings, name)]


manifest = Manifest(
    name="email",
    title="E-mail",
    settings=EmailSettings,
    adapter="madang.channels.adapters.email.adapter:EmailAdapter",
    credentials=("address", "aliases", "user", "password"),
    exclusive=("address",),
    missing=_missing,
    setup=(
        "1. Make a mailbox for the bot alone. Many providers want an app password for IMAP and SMTP.\n"
        "2. Put your own address in the account's allowFrom.\n"
        "3. Start the gateway and write to the bot. Unless its mailbox is at Gmail, `madang channels unanswered` then\n"
        "   names the server that checked your mail. Put that name in senderAuth.trustedAuthservIds, and write again."
    ),
    target=_target,
    person=_person,
    files="attached",
    direct_threads=True,
)
