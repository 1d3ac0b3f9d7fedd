"""Whether a mail is from someone who is allowed. Anyone can write any From, so the receiving server must vouch."""

import hmac
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from madang.config.schema.hooks import MailTrigger
from madang.mail.parsing import Mail

GMAIL_AUTHSERV_ID = "mx.google.com"
_FASTMAIL = "*.messagingengine.com"
_AUTHSERV_IDS = {
    "imap.gmail.com": GMAIL_AUTHSERV_ID,
    "imap.googlemail.com": GMAIL_AUTHSERV_ID,
    "imap.fastmail.com": _FASTMAIL,
}
_VERDICTS = ("dkim=", "dmarc=", "spf=")
_TOKEN = re.compile(r'\\.|["();]|[^\\"();]+', re.DOTALL)


def known_servers(imap_host: str) -> list[str]:
    """Those that vouch for mail at this provider, with no setting."""
    return [known] if (known := _AUTHSERV_IDS.get(imap_host.lower())) else []


def is_allowed(address: str, entries: Iterable[str]) -> bool:
    spellings = {"*", address, f"@{_domain(address)}", f"*@{_domain(address)}"}
    return any(entry.strip().lower() in spellings for entry in entries)


def refusal(mail: Mail, rules: MailTrigger, trusted: Sequence[str]) -> str | None:
    """Why the mail is not taken, with the setting that changes that. `trusted` names the servers that may vouch."""
    if not mail.sender:
        return "it does not have exactly one sender"
    if not is_allowed(mail.sender, rules.allowed_senders):
        return "its sender is not in allowedSenders"
    level = rules.sender_auth.min
    needs_proof = level in ("verified", "asserted") and not _has_token(mail, rules)
    if needs_proof and not is_authentic(mail, trusted if level == "verified" else None):
        servers = ", ".join(dict.fromkeys(_clauses(header)[0][:60] for header in mail.authentication[:3])) or "none"
        return f"no trusted server vouches for its sender (servers that checked it: {servers}). See senderAuth"
    if mail.automated and not rules.include_automated:
        return f"it is {mail.automated}. See includeAutomated"
    return None


def is_authentic(mail: Mail, trusted: Sequence[str] | None) -> bool:
    """By the topmost report of a trusted server, or with None of any. A lower one may be the sender's own work."""
    reports = ((server.partition(" ")[0], results) for server, *results in map(_clauses, mail.authentication))
    for name, results in reports:
        if trusted is None or any(fnmatchcase(name, pattern.strip().lower()) for pattern in trusted):
            verdicts = _fastmail_verdicts(name, results, reports) if fnmatchcase(name, _FASTMAIL) else results
            return _passes(verdicts, _domain(mail.sender))
    return False


def _fastmail_verdicts(name: str, results: list[str], below: Iterator[tuple[str, list[str]]]) -> list[str]:
    """Fastmail writes several reports, and always ends with the one on the sender. No other server promises that."""
    # One that was cut has no results, and may have been the last.
    while any(results) and not any(result.startswith(_VERDICTS) for result in results):
        server, results = next(below, ("", []))
        if server != name:
            return []
    return results


def _passes(results: list[str], domain: str) -> bool:
    verdicts = []
    for result in results:
        if pairs := [word.partition("=")[::2] for word in result.split()]:
            verdicts.append((*pairs[0], dict(pairs[1:])))
    if any(method == "dmarc" and verdict == "fail" for method, verdict, _ in verdicts):
        return False
    names = {"dmarc": ("header.from",), "dkim": ("header.d", "header.i")}
    return any(
        verdict == "pass" and _domain(facts.get(name, "")) == domain
        for method, verdict, facts in verdicts
        for name in names.get(method, ())
    )


def _clauses(header: str) -> list[str]:
    """Split at semicolons, leaving out comments and quoted text: both repeat words that the sender chose."""
    clauses = [""]
    depth = 0
    quoted = False
    for token in _TOKEN.findall(header.lower()):
        if token == '"' and not depth:
            quoted = not quoted
        elif quoted:
            continue
        elif token in ("(", ")"):
            depth = max(depth + (1 if token == "(" else -1), 0)
        elif not depth and token == ";":
            clauses.append("")
        elif not depth:
            clauses[-1] += token
    return [clause.strip() for clause in clauses]


def _has_token(mail: Mail, rules: MailTrigger) -> bool:
    tags = [address.rpartition("@")[0].partition("+")[2].lower().encode() for address in mail.recipients]
    tokens = [it.token for it in rules.address_tokens if it.token and is_allowed(mail.sender, it.senders)]
    return any(hmac.compare_digest(tag, token.lower().encode()) for tag in tags for token in tokens)


def _domain(address: str) -> str:
    return address.rpartition("@")[2]
