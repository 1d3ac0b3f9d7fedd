"""Which encoding bytes are in: files, which do not say, and pages and mail, which may."""

import math


def encoding_of(raw: bytes) -> str:
    """The codec of a BOM, or else the first of UTF-8, CP949 and Windows-1252 in which all the bytes are valid."""
    from charset_normalizer import from_bytes

    # A sample of one byte and no threshold turn off the library's judgement of what looks like prose. It takes
    # UTF-8 full of symbols, and CP949 tables of prices, for Windows-1252.
    match = from_bytes(
        raw,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp949", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None or match.encoding == "utf_8":  # where none fits, decoding as UTF-8 names the first bad byte
        return "utf_8_sig" if match and match.bom else "utf_8"
    return match.encoding


def decode_declared(raw: bytes, charset: str) -> str:
    """As a browser in Korea reads it: by the BOM, `charset`, a meta tag or the bytes. EUC-KR stands for CP949."""
    from w3lib.encoding import html_to_unicode

    # Nothing is fetched: the address's domain is the only way to say which legacy encoding is the likeliest.
    return html_to_unicode(f"text/html; charset={charset}", raw, url="https://example.kr/")[1]
