"""The program that downloads and converts a model: `python -m madang.models.local.fetcher NAME`.

It is a child so that its libraries' memory goes when it ends, and so that it can be stopped at any moment.
Each line it prints is JSON: a step's progress, or the error that ended it.
"""

import fcntl
import io
import json
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from tqdm import tqdm  # type: ignore[import-untyped,unused-ignore]

from madang.config.home import Home
from madang.core.errors import MadangError
from madang.models.local import convert
from madang.models.local.source import ModelSource
from madang.system.files import write_atomic
from madang.system.network import NetworkPolicy

_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)


class _Step:
    def __init__(self, title: str) -> None:
        self._title = title
        self._said = 0.0

    def report(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._said > 0.2:
            self._said = time.monotonic()
            print(json.dumps({"step": self._title, "done": done, "total": total}), flush=True)


def pick_gguf(files: Sequence[str], wanted: str) -> list[str]:
    """The file of the wanted quantisation, or all its parts in order. Empty if there is no GGUF to choose from."""
    builds: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and not re.search("mmproj|imatrix", file, re.IGNORECASE):
            builds.setdefault(_SHARD.sub("", file), []).append(file)
    for tag in (wanted,) if wanted else _PREFERRED:
        ending = re.compile(rf"(^|[-._/]){re.escape(tag)}\.gguf$", re.IGNORECASE)
        if matches := [name for name, parts in builds.items() if tag in (name, *parts) or ending.search(name)]:
            return builds[min(matches, key=len)]
    if not wanted and len(builds) <= 1:
        return next(iter(builds.values()), [])
    if not builds:
        raise MadangError(f"It has no GGUF files, so it has no {wanted}. Leave that part of the name out.")
    raise MadangError(f"It has no {wanted or 'usual'} build. Add :QUANT for one of {', '.join(list(builds)[:30])}.")


def _download(repo: str, revision: str | None, file: str, *, shown: bool = True) -> Path:
    step = _Step(f"Downloading {Path(file).name}")

    class Bar(tqdm):  # type: ignore[misc,unused-ignore]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **{**options, "file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            if shown and self.total:
                step.report(int(self.n), int(self.total))

    return Path(hub.hf_hub_download(repo, file, revision=revision, tqdm_class=Bar))


def _from_hub(source: ModelSource) -> Path:
    """A GGUF file, or a folder of safetensors."""
    info = hub.model_info(source.repo, timeout=30)
    files = [sibling.rfilename for sibling in info.siblings or ()]
    if parts := pick_gguf(files, source.wanted):
        paths = [_download(source.repo, info.sha, part) for part in parts]
        return paths[0]
    weights = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not weights or "config.json" not in files:
        raise MadangError(f"It holds neither GGUF files nor a safetensors language model. {convert.USE_GGUF}")
    described = [_download(source.repo, info.sha, file, shown=False) for file in _DESCRIPTIONS if file in files]
    convert.check(described[0].parent)
    for file in weights:
        _download(source.repo, info.sha, file)
    return described[0].parent


def _obtain(source: ModelSource) -> Path:
    if source.path and (parts := pick_gguf([path.name for path in source.path.iterdir()], "")):
        return source.path / parts[0]
    found = source.path or _from_hub(source)
    if not found.is_dir():
        return found
    partial = source.stored(".partial")
    try:
        convert.convert(found, partial, _Step("Converting to GGUF").report)
        return partial.replace(source.stored(".gguf"))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise MadangError(f"Its files are damaged or incomplete ({error!r}). Download the model again.") from None
    finally:
        partial.unlink(missing_ok=True)


def fetch(source: ModelSource) -> None:
    source.store.mkdir(parents=True, exist_ok=True)
    with source.stored(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a gateway and a terminal may both want it
        if not source.on_disk():
            write_atomic(source.stored(".path"), str(_obtain(source)))


def _explain(error: Exception) -> str:
    if fault := NetworkPolicy(os.environ).fault_in(error):
        return str(fault)
    match error:
        case MadangError():
            return str(error)
        case errors.GatedRepoError():
            return "The repository is gated. Accept its terms on huggingface.co, and set HF_TOKEN."
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            status = error.response.status_code
            return f"Hugging Face answered {status}. Check the name, and set HF_TOKEN if the repository is private."
        case OSError(filename=str()) | OSError(errno=28):
            return f"{error}. Check the folder's permissions and the free disk space."
    return f"The download failed ({type(error).__name__}: {str(error)[:300]}). Check the network, and try again."


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding removes a half-written file
    try:
        fetch(ModelSource.parse(sys.argv[1], Home.from_env()))
    except Exception as error:  # noqa: BLE001 - the top of a program, whose parent shows the message
        print(json.dumps({"error": _explain(error)}), flush=True)
        sys.exit(1)


if __name__ == "__main__":
    main()
