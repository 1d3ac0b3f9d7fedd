"""What the name after `local/` means, and where its GGUF file is once it has one."""

import re
from dataclasses import dataclass
from pathlib import Path

from madang.config.home import Home
from madang.core.codec import short_hash
from madang.core.errors import MadangError

_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>[\w.-]+)|/(?P<file>.+\.gguf))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class ModelSource:
    """A Hugging Face repository, or else a path on this machine."""

    name: str
    store: Path  # holds conversions, and the notes of where each download went
    path: Path | None = None
    repo: str = ""
    wanted: str = ""  # a quantisation or a file of the repository

    @classmethod
    def parse(cls, name: str, home: Home) -> "ModelSource":
        store = home.path / "models"
        path = Path(home.path, Path(name).expanduser() if name.startswith("~/") else name)
        if name and (name.startswith(("/", "~", ".")) or path.exists()):
            if not path.exists():
                raise MadangError(f"There is no model at {path}. Name a .gguf file or a folder of safetensors.")
            return cls(name, store, path=path)
        if match := _REPO.fullmatch(name):
            return cls(name, store, repo=match["repo"], wanted=match["quant"] or match["file"] or "")
        raise MadangError(
            f"local/{name} names no model. Write local/OWNER/REPO, local/OWNER/REPO:QUANT or local//path/model.gguf."
        )

    def stored(self, suffix: str) -> Path:
        """This source's own file in the store. A folder whose files change gets a new one."""
        identity = self.name
        if self.path:
            files = sorted(path for path in self.path.iterdir() if path.is_file())
            identity = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
        label = self.path.name if self.path else self.repo.partition("/")[2]
        return self.store / f"{label}-{short_hash(identity, 10)}{suffix}"

    def on_disk(self) -> Path | None:
        """The file to load, if nothing is left to download or convert. It needs neither the network nor the extra."""
        if self.path and not self.path.is_dir():
            return self.path
        note = self.stored(".path")
        if note.is_file() and (path := Path(note.read_text(encoding="utf-8"))).is_file():
            return path
        return None
