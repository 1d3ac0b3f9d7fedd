"""Text that cannot steer a terminal or reorder a line."""

import re

# C0 but for tab and line feed, DEL, C1, the line separators, and the bidi embeddings, overrides and isolates.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
INDENT = "    "


def printable(text: str) -> str:
    """Controls are spelled as JSON spells them, so JSON that passes through here keeps its exact value."""
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def hanging(text: str, indent: str = INDENT) -> str:
    """Every line but the first is indented, so that none can pass for the start of another entry."""
    return printable(text).replace("\n", "\n" + indent)
