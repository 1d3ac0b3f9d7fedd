"""Where Madang keeps its state."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from madang.system.spellings import find_file


@dataclass(frozen=True, slots=True)
class Home:
    """The paths of the state folder and the config file."""

    path: Path
    config_file: Path

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ) -> "Home":
        path = Path(environ.get("MADANG_HOME") or "~/.madang").expanduser().absolute()
        usual = find_file(path, "madang.json") or path / "madang.json"
        config_file = Path(environ.get("MADANG_CONFIG") or usual).expanduser().absolute()
        return cls(path, config_file)

    @property
    def database(self) -> Path:
        return self.path / "madang.db"
