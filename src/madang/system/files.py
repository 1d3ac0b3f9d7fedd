"""Reading text as people really save it, and writing it so that a crash leaves the old file or the new."""

import codecs
import os
import re
import stat
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from madang.core.errors import MadangError

MAX_TEXT_BYTES = 8 << 20
_BOMS = (  # each with the codec that takes it off, and that of what follows it
    (codecs.BOM_UTF32_LE, "utf-32", "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32", "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8-sig", "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16", "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16", "utf-16-be"),
)
_KOREAN_WORD = re.compile("[가-힣] ?[가-힣]")
# 217 common syllables of CP949, such as those of 치킨, are valid UTF-8 too, where they spell Latin letters and signs.
_NOT_ALSO_KOREAN = re.compile(rb"[\x80-\xa0\xc9-\xff]")
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]+")
_WESTERN_CODE_PAGES = ("cp1252", "cp1250", "cp1257", "cp1254", "cp1258", "iso8859-3", "iso8859-14")
_PLAIN_LAST_LINE = re.compile(rb"[ -~]{2}\r?\n\Z")


class UnreadableError(MadangError):
    """The file is there, but is not text that can be read without guessing."""


def encoding_of(raw: bytes) -> str:
    """The codec that a file was saved in. Anything that is not recognised is held to UTF-8."""
    for mark, name, _ in _BOMS:
        if raw.startswith(mark):
            return name
    if b"\0" in raw:
        even = raw[0::2].count(0)
        odd = raw[1::2].count(0)
        if len(raw) % 2 == 0 and max(even, odd) > max(4 * min(even, odd), len(raw) // 16):
            return "utf-16-le" if odd > even else "utf-16-be"
    elif not raw.isascii() and (not _decodes(raw, "utf-8") or _stray_letters(raw)) and _is_korean_legacy(raw):
        return "cp949"
    return "utf-8"


def _decodes(raw: bytes, encoding: str) -> bool:
    try:
        raw.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _stray_letters(raw: bytes) -> re.Match[bytes] | None:
    """Where valid UTF-8 is more likely CP949: accents belong inside words, and these stand alone and spell nothing."""
    if raw.isascii() or _NOT_ALSO_KOREAN.search(raw) or b"\0" in raw or not _decodes(raw, "utf-8"):
        return None
    first = None
    lead = 0
    for run in islice(_BEYOND_ASCII.finditer(raw), 1000):
        if raw[run.start() - 1 : run.start()].isalpha() or raw[run.end() : run.end() + 1].isalpha():
            lead -= 1
        elif not _is_western(run[0].decode()):
            first = first or run
            lead = lead + 1
    return first if lead > 0 else None


def _is_western(word: str) -> bool:
    """Whether it could be a word such as Turkish üç or Latvian šī: one code page has its letters, in a usual case."""
    if word not in (word.lower(), word.upper(), word.title()):
        return False
    return any(len(word.encode(page, "ignore")) == len(word) for page in _WESTERN_CODE_PAGES)


def _is_korean_legacy(raw: bytes) -> bool:
    # Western text can decode as CP949 too, but then gives rare syllables and hanja, not the 2,350 common ones.
    if not _decodes(raw, "cp949"):
        return False
    pairs = [char.encode("cp949") for char in raw.decode("cp949") if not char.isascii()]
    common = sum(0xB0 <= pair[0] <= 0xC8 and pair[1] >= 0xA1 for pair in pairs)
    symbols = sum(0xA1 <= pair[0] <= 0xA9 and pair[1] >= 0xA1 for pair in pairs)
    # The ÇÃ of Portuguese capitals is a common syllable too, but never stands beside another.
    return common >= 0.9 * (len(pairs) - symbols) and bool(_KOREAN_WORD.search(raw.decode("cp949")))


class Guess(NamedTuple):
    line: int
    as_korean: str
    as_utf8: str | None  # None if the file is taken for CP949


def guess_in(raw: bytes) -> Guess | None:
    """The first words of a file that is read although its bytes do not settle its encoding."""
    if raw.isascii() or (encoding := encoding_of(raw)) not in ("cp949", "utf-8"):
        return None
    start = next(_BEYOND_ASCII.finditer(raw))
    line = raw.count(b"\n", 0, start.start()) + 1
    if encoding == "cp949":
        words = raw[start.start() :].decode("cp949")[:20].partition("\n")[0].strip()
        return Guess(line, words, None)
    if _NOT_ALSO_KOREAN.search(raw) or not _decodes(raw, "utf-8") or _stray_letters(raw):
        return None
    # An accent inside a word speaks for UTF-8, and signs such as the degree are far too common to doubt.
    if re.search(rb"[A-Za-z][\xc3-\xc8]|[\xc3-\xc8].[A-Za-z]", raw) or not re.search(rb"[\xc3-\xc8]", raw):
        return None
    return Guess(line, start[0][:20].decode("cp949"), start[0][:20].decode())


def _is_mixed(raw: bytes) -> bool:
    """Whether UTF-8 and UTF-16 follow each other, as after `>>` in PowerShell. UTF-16 reads the other as Chinese."""
    if raw.startswith(codecs.BOM_UTF16_LE):
        return bool(_PLAIN_LAST_LINE.search(raw[-4:]))
    end = raw.find(b"\0")
    lines = raw[: max(end, 0)].rpartition(b"\n")[0]
    return len(lines) > 2 and _decodes(lines, "utf-8") and encoding_of(raw).startswith("utf-16")


def decode_exact(raw: bytes, name: str, first_line: int = 1) -> str:
    """The text as it was saved, with its own line ends, for edits that must leave the rest alone."""
    if _is_mixed(raw):
        raise UnreadableError(
            f"{name} is partly UTF-8 and partly UTF-16. Retype the added lines, and save it as UTF-8."
        )
    encoding = encoding_of(raw)
    if encoding == "utf-8" and (doubt := _stray_letters(raw)):
        line = raw.count(b"\n", 0, doubt.start()) + first_line
        raise UnreadableError(
            f'{name}, line {line}: this reads as "{doubt[0][:20].decode()}" in UTF-8 and as '
            f'"{doubt[0][:20].decode("cp949")}" in CP949. Save it as UTF-8 with a BOM.'
        )
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + first_line
        raise UnreadableError(
            f"{name}, line {line}: this is not UTF-8 text (perhaps Windows-1252, CP949 or binary). Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise UnreadableError(f"{name} holds binary data, not text. Save it as UTF-8 text.")
    return text


def decode_text(raw: bytes, name: str, first_line: int = 1) -> str:
    """The text with LF line ends and composed Hangul, whichever editor saved it."""
    text = decode_exact(raw, name, first_line)
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def encode_like(raw: bytes, text: str) -> bytes:
    """The text in the encoding of `raw`, with its BOM and byte order. In UTF-8 if it would not read back the same."""
    mark, encoding = next(((it, exact) for it, _, exact in _BOMS if raw.startswith(it)), (b"", encoding_of(raw)))
    for start, codec in ((mark, encoding), (b"", "utf-8")):
        with suppress(UnicodeEncodeError, UnreadableError):
            if decode_exact(content := start + text.encode(codec), "") == text:
                return content
    return text.encode("utf-8" if "\0" in text else "utf-8-sig")


def saved_like(raw: bytes, text: str) -> bytes:
    """Undoes `decode_text`: a text with LF line ends, in the encoding and with the line ends of `raw`."""
    crlf = "\r\n" in raw.decode(encoding_of(raw), "replace")
    return encode_like(raw, text.replace("\n", "\r\n") if crlf else text)


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Raises OSError as `open` does, and UnreadableError for a pipe, a device or a file over the limit."""
    # Opening a pipe would otherwise wait for a writer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        info = os.fstat(file.fileno())
        if not stat.S_ISREG(info.st_mode):
            raise UnreadableError(f"{path} is not a regular file.")
        if info.st_size > limit:
            raise UnreadableError(f"{path} has {info.st_size:,} bytes, over the limit of {limit:,}. Split it.")
        return file.read()


def read_stdin() -> bytes:
    return _within_limit(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1))


def stdin_lines(stdin: BinaryIO) -> Iterator[str]:
    """Each line that is not blank, as it arrives. The limit is for a line, so a program may go on writing for ever."""
    for number in count(1):
        if not (raw := _within_limit(stdin.readline(MAX_TEXT_BYTES + 1))):
            return
        if b"\0" in raw or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raw = _within_limit(raw + stdin.read(MAX_TEXT_BYTES + 1))  # UTF-16 cannot be split at a byte
        yield from filter(None, map(str.strip, decode_text(raw, "Standard input", number).split("\n")))


def _within_limit(raw: bytes) -> bytes:
    if len(raw) > MAX_TEXT_BYTES:
        raise UnreadableError(f"Standard input is over the limit of {MAX_TEXT_BYTES:,} bytes. Send less.")
    return raw


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit), str(path))


def write_atomic(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Replace the file in one step. An existing file keeps its mode, and a symlink keeps pointing at it."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        mode = stat.S_IMODE(path.stat().st_mode)
    handle, scratch = tempfile.mkstemp(dir=path.parent, prefix=".madang-", suffix=".tmp")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fchmod(handle, mode)
            os.fsync(handle)
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
