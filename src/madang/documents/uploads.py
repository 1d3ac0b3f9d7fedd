"""Keeps the files that come by HTTP or with a watched mail, where their session can read on in them."""

import asyncio
import re
import unicodedata
from pathlib import Path

from madang.config.snapshot import Config
from madang.core.codec import dumps, short_hash
from madang.core.errors import MadangError
from madang.core.identity import SessionKey
from madang.system.files import write_atomic


def uploads_folder(config: Config, session: SessionKey) -> Path:
    """Only that session's runs may read it."""
    return config.home.path / "media" / f"uploads-{short_hash(str(session), 24)}"


def safe_name(name: str) -> str:
    cleaned = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFC", name)).strip("._")
    return cleaned[-60:].lstrip(".") or "file"


async def keep_upload(folder: Path, key: str, name: str, data: bytes) -> str:
    """Gives the note that tells the model the file's path, and keeps the file for as long as its conversation."""
    path = folder / short_hash(key, 24) / safe_name(name)
    try:
        await asyncio.to_thread(write_atomic, path, data, 0o600)
    except OSError as error:
        raise MadangError(f"{path.name} could not be kept, so the message was not sent: {error}.") from None
    return f"Attached, {len(data):,} bytes: {dumps(str(path))}"
