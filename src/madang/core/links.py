"""Links in text, for services that would fetch one for a preview and cannot be told not to.

The fetch needs no click, so a link that holds something private gives it away to whoever runs that site.
"""

import re
from collections.abc import Iterator

# Chat apps also take a bare name for a link. With no path it needs one of these endings, or `notes.md` would be one.
_ENDINGS = "com|net|org|info|biz|edu|gov|io|co|me|ai|dev|xyz|top|site|online|link|shop|kr|jp|cn|tw|th|us|uk|de|ru|ly"
_REST = r'[^\s<>"`]'
_HOST = rf"(?:[a-z0-9-]+\.)+(?:(?:{_ENDINGS})(?![a-z0-9-])|[a-z]{{2,}}(?=[/?]\w))|\d+(?:\.\d+){{3}}(?=[/:]\w)"
_LINK = re.compile(
    rf"(?:https?://|(?<![a-z0-9])www\.){_REST}+|(?<![a-z0-9@-])(?<![a-z0-9-]\.)(?:{_HOST})(?:[/?:]{_REST}*)?",
    re.IGNORECASE | re.ASCII,
)
_PARTICLE = re.compile(r"(?<=[A-Za-z)])[가-힣]{1,4}$")
_PUNCTUATION = ".,:;!?'*"


def defanged(text: str) -> str:
    """With each link written as `https[:]//example[.]org`, which no app takes for one."""
    return _LINK.sub(lambda found: _defanged(found[0]), text)


def _defanged(link: str) -> str:
    core = link.rstrip(".")
    return core.replace("://", "[:]//").replace(".", "[.]") + link[len(core) :]


def links_of(text: str) -> Iterator[tuple[int, int, str]]:
    """Each link's start, end and address, without the punctuation or Korean particle that follows it."""
    for found in _LINK.finditer(text):
        link = _PARTICLE.sub("", found[0].rstrip(_PUNCTUATION))
        if link.count(")") > link.count("("):
            link = link[: link.rindex(")")].rstrip(_PUNCTUATION)
        address = link if link.lower().startswith(("http://", "https://")) else f"https://{link}"
        yield found.start(), found.start() + len(link), address
