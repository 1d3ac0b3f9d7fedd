"""Keys under which an English word and its spelling in Hangul meet: `spotify` and 스포티파이 are both `sptp`.

Korean writes most product names and technical terms by their sound, so no word list could hold them. Vowels shift too
much to be compared, and a key keeps only consonants.
"""

import re
from functools import lru_cache

_INITIALS = "gkndtlmbpss-jjjktph"  # in Unicode's order; ㅇ is silent
_FINALS = "-kkknnntllllllllmppttnttktpt"
_UNVOICED = str.maketrans("gdb", "ktp")
_SPELLINGS = [
    (re.compile(pattern), sound)
    for pattern, sound in (
        (r"^kn|^gn", "n"),
        (r"^wr", "r"),
        (r"^wh", "w"),
        (r"(?<=[aeiou])gh", ""),
        (r"[ts]ion", "son"),
        (r"ph|f", "p"),
        (r"sh|c(?=[eiy])", "s"),
        (r"ch(?=[rl])|ck|q", "k"),
        (r"t?ch|dg|z|ts$", "j"),
        (r"c", "k"),
        (r"x", "ks"),
        (r"v", "b"),
        (r"ng(?![aeioulr])", "n"),
        (r"(?<=[aeiouy])r+(?![aeiouyr])|(?<=[aeiou])re$|(?<=[aeiou])h(?![aeiouy])", ""),
        (r"r", "l"),
    )
]


@lru_cache(maxsize=8192)
def english_keys(word: str) -> tuple[str, ...]:
    """One key for each way in which the word may be said."""
    word = word.lower()
    for pattern, sound in _SPELLINGS:
        word = pattern.sub(sound, word)
    ways = {word.replace("th", sound) for sound in ("s", "th", "d")}
    ways |= {re.sub(r"g(?=[eiy])", "j", way) for way in ways}
    ways |= {re.sub(r"(?<=[aeiouw])s(?=[aeiou])", "j", way) for way in ways}
    return tuple(sorted({_key(re.sub(r"[aeiouwy]", "-", way)) for way in ways}))


def hangul_key(word: str) -> str:
    codes = [ord(syllable) - 0xAC00 for syllable in word]
    return _key("".join(f"{_INITIALS[code // 588]}-{_FINALS[code % 28]}" for code in codes))


def _key(sounds: str) -> str:
    """Voicing is reliable only at the start of a word. An opening vowel counts as a sound of its own."""
    rest = re.sub(r"([a-z])\1+", r"\1", sounds[0] + sounds[1:].translate(_UNVOICED))
    return rest[0].replace("-", "a") + rest[1:].replace("-", "")
