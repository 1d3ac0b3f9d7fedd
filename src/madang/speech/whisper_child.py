"""Runs whisper.cpp. Each request is a line of JSON and then samples, and each answer is a line of JSON."""

import json
import sys
from pathlib import Path

_SETTING = "messages.transcription.localModel"
_SILENCE = 0.003  # of full volume. Whisper makes up words for a recording with no sound


def _say(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


def _model_file(name: str) -> str:
    """`name` is an absolute path, or `owner/repository/file` on Hugging Face."""
    if Path(name).is_absolute():
        return name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    owner, repository, file = name.split("/", 2)
    if isinstance(cached := try_to_load_from_cache(f"{owner}/{repository}", file), str):
        return cached
    _say(downloading=True)
    return str(hf_hub_download(f"{owner}/{repository}", file))


def main(name: str) -> None:
    import numpy
    from pywhispercpp.model import Model

    try:
        file = _model_file(name)
    except Exception as error:  # noqa: BLE001 - the hub's client raises many kinds
        return _say(error=f"the speech model could not be downloaded ({type(error).__name__}). Check {_SETTING}")
    if not Path(file).is_file():
        return _say(error=f"{_SETTING} names no file")
    model = Model(file, print_progress=False, suppress_nst=True)
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        samples = numpy.frombuffer(sys.stdin.buffer.read(request["bytes"]), numpy.float32)
        audible = numpy.abs(samples).max() > _SILENCE
        segments = model.transcribe(samples, language=request["language"]) if audible else []
        _say(text=" ".join(segment.text for segment in segments))
    return None


if __name__ == "__main__":
    main(sys.argv[1])
