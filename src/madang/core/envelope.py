"""The `<gateway>` block, which holds the gateway's own words and which no other text may imitate."""

import re

from madang.core.messages import Content, Text

# Also with look-alike brackets, spaces or invisible characters, which a model would still read as the tag.
_INVISIBLE = r"\u00ad\u200b-\u200f\u2060\ufeff"
_NAME = f"[{_INVISIBLE}]*".join("gateway")
_TAG = re.compile(rf"[<＜﹤‹〈](?=[\s/／{_INVISIBLE}]*{_NAME})", re.IGNORECASE)


def defuse(text: str) -> str:
    """Make text unable to open or close a `<gateway>` block. Doing it twice changes nothing more."""
    return _TAG.sub("&lt;", text)


def defused(content: Content) -> Content:
    return tuple(Text(defuse(part.text)) if isinstance(part, Text) else part for part in content)
