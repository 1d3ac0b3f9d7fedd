"""Getting a model's file onto this machine, as the gateway and the terminal see it."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT

from madang.config.home import Home
from madang.core.errors import MadangError
from madang.models.local import extra
from madang.models.local.source import ModelSource
from madang.system.children import allowlisted, child, python_child

STALL_SECONDS = 1800  # long enough to wait for another process that is fetching the same model
_FOR_DOWNLOADS = ("HF_", "XDG_CACHE_HOME")


@dataclass(frozen=True, slots=True)
class DownloadProgress:
    """How far a download or conversion has got."""

    step: str
    done: int
    total: int


async def obtain(name: str, home: Home, env: Mapping[str, str], report: Callable[[DownloadProgress], None]) -> Path:
    """The GGUF file for `local/<name>`, downloaded and converted first if need be."""
    source = await asyncio.to_thread(ModelSource.parse, name, home)
    if path := await asyncio.to_thread(source.on_disk):
        return path
    extra.require(*extra.FETCHING)
    argv = python_child("madang.models.local.fetcher", name)
    variables = allowlisted(env, names=["PYTHONPATH"], prefixes=_FOR_DOWNLOADS) | {"MADANG_HOME": str(home.path)}
    problem = "The download ended early. Try again."
    async with child(argv, cwd=None, env=variables, stderr=STDOUT) as process:
        assert process.stdout
        try:
            while line := await asyncio.wait_for(process.stdout.readline(), STALL_SECONDS):
                if line.startswith(b'{"step"'):
                    report(DownloadProgress(**json.loads(line)))
                elif line.startswith(b'{"error"'):
                    problem = json.loads(line)["error"]
                    break
                elif line.strip():
                    problem = f"The download ended early: {line.decode(errors='replace').strip()}"
        except TimeoutError:
            problem = "The download has stalled. Check the network, and try again."
    if path := await asyncio.to_thread(source.on_disk):
        return path
    raise MadangError(f"Cannot get local/{name}. {problem}")
