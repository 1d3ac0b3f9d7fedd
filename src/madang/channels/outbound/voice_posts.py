"""A recording as the service's own voice message, converted if the service wants another format."""

import asyncio
import logging
from pathlib import Path

from madang.channels.contract import Part, Post
from madang.channels.policy.settings import ConfiguredAccount
from madang.runtime.reply_files import outgoing_path
from madang.speech import audio
from madang.system.files import write_atomic

log = logging.getLogger(__name__)
_RECORDINGS = (".aac", ".aiff", ".amr", ".caf", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav")


async def file_post(account: ConfiguredAccount, path: Path, *, voice: bool) -> Post:
    """What cannot be a voice message goes as a file."""
    formats = account.manifest.voice_formats
    if voice and formats and path.suffix.lower() in _RECORDINGS:
        try:
            data = await asyncio.to_thread(path.read_bytes)
            if is_other := audio.format_of(data) not in formats:
                data = await audio.converted(data, formats[0])
            # Adapters take the media type from the suffix.
            suffix = f".{audio.format_of(data)}"
            if is_other or path.suffix != suffix:
                path = outgoing_path(account.config, f"voice:{path}", path.stem + suffix)
                await asyncio.to_thread(write_atomic, path, data, 0o600)
            return Post("", Part(""), files=(path,), voice=True, seconds=audio.opus_seconds(data))
        except (audio.SpeechError, OSError) as error:
            log.warning("%s goes as a file and not as a voice message, because %s.", path.name, error)
    return Post("", Part(""), files=(path,))
