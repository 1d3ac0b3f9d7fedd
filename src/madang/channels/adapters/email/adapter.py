"""One mailbox: read by IMAP, answered by SMTP."""

import asyncio
import mimetypes
import re
from collections.abc import Sequence
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate

from madang.channels.adapters.common.transfer import read_upload
from madang.channels.adapters.email import ADDRESS, EmailSettings
from madang.channels.adapters.email.follower import MailboxFollower
from madang.channels.adapters.email.smtp import submit
from madang.channels.adapters.email.threads import MailThread, load_thread, own_message_id, save_thread
from madang.channels.contract import Account, AccountError, Attachment, DeliveryError, Destination, Part, Post
from madang.channels.render.html import html_parts
from madang.core.delivery import TokenRefused
from madang.mail.imap import MAX_MAIL_BYTES, ImapLoginRefusal, ImapRefusal

_CHARACTERS = 200_000
_SUBJECT_CHARACTERS = 70
_THREAD_ID = re.compile("[0-9a-f]{24}")


class _Policy(policy.EmailPolicy):
    def fold_binary(self, name: str, value: str) -> bytes:
        """The standard one encodes an id that is longer than a line, and then no client finds the thread."""
        if name.lower() in ("message-id", "in-reply-to", "references"):
            return f"{name}: {f'{self.linesep} '.join(value.split())}{self.linesep}".encode()
        return super().fold_binary(name, value)


class EmailAdapter:
    """Receives and sends for one mailbox."""

    def __init__(self, account: Account[EmailSettings]) -> None:
        self._account = account
        self._inbox = MailboxFollower(account)

    async def run(self) -> None:
        try:
            await self._inbox.follow()
        except ImapLoginRefusal as error:
            raise TokenRefused(str(error)) from None
        except ImapRefusal as error:
            raise AccountError(str(error)) from None

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        if len(data := await self._inbox.attachment(attachment.ref)) > limit:
            raise DeliveryError(f"The file is larger than the limit of {limit:,} bytes.", permanent=True)
        return data

    def render(self, markdown: str) -> Sequence[Part]:
        limit = self._account.settings.text_chunk_limit
        return html_parts(markdown, characters=_CHARACTERS, json_bytes=MAX_MAIL_BYTES, limit=limit)

    async def send(self, to: Destination, post: Post) -> str:
        account = self._account
        if not ADDRESS.fullmatch(to.to):
            raise DeliveryError(f"{to.to!r} is not an e-mail address.", permanent=True)
        thread_id = to.thread if to.thread and _THREAD_ID.fullmatch(to.thread) else post.key
        id = own_message_id(post.key, thread_id, account.settings.address or "")
        earlier = await load_thread(account, to.to, thread_id) if thread_id != post.key else None
        headers = {"To": to.to, "Date": formatdate(localtime=True), "Message-ID": id}
        if earlier:
            headers["Subject"] = re.sub(r"(?i)^(?:re: ?)*", "Re: ", earlier.subject, count=1).strip()
            if chain := earlier.up_to(to.reply_to):
                headers |= {"In-Reply-To": chain[-1], "References": " ".join(chain)}
        else:
            headers["Subject"] = _subject_for(post)
            await save_thread(account, to.to, thread_id, MailThread(headers["Subject"], [id]))
        # These ask other robots not to answer.
        headers |= {"Auto-Submitted": "auto-replied" if earlier else "auto-generated"}
        headers |= {"X-Auto-Response-Suppress": "OOF, AutoReply"}
        files = [(path.name, await read_upload(path, MAX_MAIL_BYTES)) for path in post.files]
        mail = await asyncio.to_thread(self._compose, headers, post.part, files)
        await submit(account.settings, account.network, mail, to.to)
        return post.key

    def _compose(self, headers: dict[str, str], part: Part, files: list[tuple[str, bytes]]) -> EmailMessage:
        settings = self._account.settings
        mail = EmailMessage(_Policy(linesep="\r\n", cte_type="7bit"))
        user, _, domain = (settings.address or "").partition("@")
        mail["From"] = Address(_one_line(settings.name or ""), user, domain)
        for name, value in headers.items():
            mail[name] = value
        mail.set_content(part.text)
        if "html" in part.data:
            mail.add_alternative(part.data["html"], subtype="html")
        for name, data in files:
            kind = mimetypes.guess_type(name)[0] or ""
            # These two families may not be sent as Base64.
            kind = kind if kind and not kind.startswith(("message/", "multipart/")) else "application/octet-stream"
            main, _, sub = kind.partition("/")
            mail.add_attachment(data, maintype=main, subtype=sub, filename=_one_line(name))
        return mail


def _one_line(text: str) -> str:
    """For a header, in which `=?` would start an encoded word that can hold a line break."""
    return " ".join(text.split()).replace("=?", "= ?")


def _subject_for(post: Post) -> str:
    line = _one_line(post.part.text.strip().partition("\n")[0] or ", ".join(path.name for path in post.files))
    return line if len(line) <= _SUBJECT_CHARACTERS else f"{line[: _SUBJECT_CHARACTERS - 1]}…"
