"""Korean in Latin letters, for places that cannot hold Hangul."""

import re
import unicodedata

_SYLLABLE = "HANGUL SYLLABLE "  # Unicode names each by its sound


def romanised(text: str) -> str:
    """Hangul by its sound, and other letters without their accents: "비서" is biseo."""
    return "".join(map(_letters, unicodedata.normalize("NFC", text)))


def _letters(char: str) -> str:
    name = unicodedata.name(char, "")
    if name.startswith(_SYLLABLE):
        return name.removeprefix(_SYLLABLE).replace("C", "CH").lower()
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", char))
