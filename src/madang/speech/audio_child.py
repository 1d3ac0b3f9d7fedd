"""Converts the recording on stdin to mono in the format that is named, on stdout."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress

import av

from madang.system.limited import limit_this_process

# Without this list, a playlist that passes for a recording could have other files read.
_READABLE = "aac,aiff,amr,caf,flac,matroska,mov,mp3,ogg,wav"
_WRITTEN = {"ogg": ("ogg", "libopus", 48_000), "m4a": ("ipod", "aac", 24_000), "f32le": ("f32le", "pcm_f32le", 16_000)}


def _frames(source: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    for packet in source.demux(source.streams.audio[0]):
        with suppress(av.FFmpegError):  # as a player does: a phone's AMR marks pauses with frames that do not decode
            yield from packet.decode()


def main(to: str, max_seconds: int) -> None:
    limit_this_process()
    container, codec, rate = _WRITTEN[to]
    output = io.BytesIO()
    seconds = 0.0
    with (
        av.open(io.BytesIO(sys.stdin.buffer.read()), "r", options={"format_whitelist": _READABLE}) as source,
        av.open(output, "w", container) as target,
    ):
        options = {"b": "32k", "compression_level": "3"}
        stream = target.add_stream(codec, rate, layout="mono", options=options)
        assert isinstance(stream, av.AudioStream)
        for frame in _frames(source):
            seconds += frame.samples / frame.sample_rate
            if seconds > max_seconds:
                sys.stdout.write("too long")
                sys.exit(1)
            frame.pts = None
            target.mux(stream.encode(frame))
        target.mux(stream.encode(None))
    if seconds:
        sys.stdout.buffer.write(output.getbuffer())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
