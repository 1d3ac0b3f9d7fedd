"""Hands one mail to the SMTP server."""

import asyncio
import base64
import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage

from madang.channels.adapters.common.transfer import tls_context
from madang.channels.adapters.email import EmailSettings
from madang.channels.contract import AccountError, DeliveryError
from madang.system.loopback import is_loopback

_ANSWER_SECONDS = 60


async def submit(settings: EmailSettings, mail: EmailMessage, to: str) -> None:
    host = settings.smtp_host
    try:
        await asyncio.to_thread(_submit, settings, await tls_context(settings.ca_file), mail, to)
    except AccountError as error:
        raise DeliveryError(str(error)) from None
    except smtplib.SMTPAuthenticationError as error:
        raise DeliveryError(f"{host} refused the login ({error.smtp_code}). Check user and password.") from None
    except smtplib.SMTPRecipientsRefused as error:
        raise _refusal(host, *error.recipients[to]) from None
    except smtplib.SMTPDataError as error:
        raise _refusal(host, error.smtp_code, error.smtp_error) from None
    except ssl.SSLCertVerificationError as error:
        raise DeliveryError(f"The certificate of {host} is not trusted ({error.verify_message}). See caFile.") from None
    except (OSError, UnicodeError) as error:  # the mail is kept until the settings are right
        raise DeliveryError(f"Sending through {host} failed: {error}. Check smtpHost and smtp.port.") from None


def _refusal(host: str | None, code: int, reason: bytes | str) -> DeliveryError:
    words = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
    return DeliveryError(f"{host} refused the mail: {code} {words[:200]}", permanent=code >= 500)


def _submit(settings: EmailSettings, tls: ssl.SSLContext, mail: EmailMessage, to: str) -> None:
    host = settings.smtp_host or ""
    link = settings.smtp
    sender = settings.address or ""
    secure = link.port == 465 if link.secure is None else link.secure
    name = sender.partition("@")[2]  # and not this machine's, which would be looked up and given away
    if secure:
        server: smtplib.SMTP = smtplib.SMTP_SSL(host, link.port, name, timeout=_ANSWER_SECONDS, context=tls)
    else:
        server = smtplib.SMTP(host, link.port, name, _ANSWER_SECONDS)
    with closing(server):
        server.ehlo()
        if not secure and (settings.ca_file or not is_loopback(host)):
            if not server.has_extn("starttls"):
                raise DeliveryError(f"{host} offers no TLS there, so no password was sent. Use port 465 or 587.")
            server.starttls(context=tls)
            server.ehlo()
        _log_in(server, settings.user or sender, settings.password or "")
        server.send_message(mail, sender, [to])
        with suppress(OSError):  # the mail is accepted, whatever happens now
            server.quit()


def _log_in(server: smtplib.SMTP, user: str, password: str) -> None:
    if "PLAIN" in server.esmtp_features.get("auth", "").upper().split():  # smtplib's own takes only ASCII
        code, reason = server.docmd("AUTH", "PLAIN " + base64.b64encode(f"\0{user}\0{password}".encode()).decode())
        if code != 235:
            raise smtplib.SMTPAuthenticationError(code, reason)
    elif server.has_extn("auth"):
        server.login(user, password)
