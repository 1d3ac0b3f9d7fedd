"""Hands one mail to the SMTP server."""

import asyncio
import base64
import smtplib
import socket
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage

from madang.channels.adapters.common.transfer import tls_context
from madang.channels.adapters.email import EmailSettings
from madang.channels.contract import AccountError, DeliveryError
from madang.core.delivery import TokenRefused
from madang.system.loopback import is_loopback
from madang.system.network import CA_FILE_FIX, NetworkFault, NetworkPolicy, untrusted

_ANSWER_SECONDS = 60


class _SmtpOnSocket(smtplib.SMTP):
    def __init__(self, sock: socket.socket, host: str, own_name: str) -> None:
        self._given = sock
        super().__init__(host, local_hostname=own_name)

    def _get_socket(self, *_: object) -> socket.socket:
        return self._given


async def submit(settings: EmailSettings, network: NetworkPolicy, mail: EmailMessage, to: str) -> None:
    host = settings.smtp_host or ""
    try:
        tls = await tls_context(network, settings.ca_file)
        sock = await asyncio.wait_for(network.open_socket(host, settings.smtp.port), _ANSWER_SECONDS)
        await asyncio.to_thread(_submit, settings, sock, tls, mail, to)
    except (AccountError, NetworkFault) as error:
        raise DeliveryError(str(error)) from None
    except smtplib.SMTPAuthenticationError as error:
        kind = TokenRefused if error.smtp_code >= 500 else DeliveryError
        raise kind(f"{host} refused the login ({error.smtp_code}). Check user and password.") from None
    except smtplib.SMTPRecipientsRefused as error:
        raise _refusal(host, *error.recipients[to]) from None
    except smtplib.SMTPDataError as error:
        raise _refusal(host, error.smtp_code, error.smtp_error) from None
    except ssl.SSLCertVerificationError as error:
        raise DeliveryError(untrusted(host, error, CA_FILE_FIX)) from None
    except (OSError, UnicodeError) as error:  # the mail is kept until the settings are right
        cause = str(error) or "no answer"
        raise DeliveryError(f"Sending through {host} failed: {cause}. Check smtpHost and smtp.port.") from None


def _refusal(host: str | None, code: int, reason: bytes | str) -> DeliveryError:
    words = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
    return DeliveryError(f"{host} refused the mail: {code} {words[:200]}", permanent=code >= 500)


def _submit(settings: EmailSettings, sock: socket.socket, tls: ssl.SSLContext, mail: EmailMessage, to: str) -> None:
    host = settings.smtp_host or ""
    link = settings.smtp
    sender = settings.address or ""
    secure = link.port == 465 if link.secure is None else link.secure
    name = sender.partition("@")[2]  # and not this machine's, which would be looked up and given away
    sock.settimeout(_ANSWER_SECONDS)
    if secure:
        sock = tls.wrap_socket(sock, server_hostname=host)
    with sock, closing(_SmtpOnSocket(sock, host, name)) as server:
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
