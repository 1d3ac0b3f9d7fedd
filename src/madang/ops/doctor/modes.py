"""Files that other users of this machine can read or change."""

import os
import shlex
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from madang.config.home import Home
from madang.config.roster import dotenv_folders
from madang.config.snapshot import Config
from madang.findings import Finding
from madang.system.spellings import spellings

_ANY_ACCESS = 0o077
_WORLD_WRITE = 0o002


def check_modes(home: Home, config: Config | None) -> Iterator[Finding]:
    private = [home.path, home.config_file, *spellings(home.path / ".env"), *home.path.glob(f"{home.database.name}*")]
    private += home.config_file.parent.glob(f"{home.config_file.name}.bak*")
    workspaces = []
    if config:
        private += config.loaded.sources.stamps  # included files, and those that hold a secret
        for agent in config.agent_ids:
            private += [it for folder in dotenv_folders(config, agent) for it in spellings(folder / ".env")]
            workspaces.append(config.agent(agent).workspace)
    for path, forbidden in (dict.fromkeys(workspaces, _WORLD_WRITE) | dict.fromkeys(private, _ANY_ACCESS)).items():
        try:
            info = path.stat()
        except OSError:
            continue
        mode = stat.S_IMODE(info.st_mode)
        if mode & forbidden and (path.is_file() or path.is_dir()):
            wanted = mode & ~forbidden
            # A sticky folder, such as /tmp, is shared on purpose.
            ours = info.st_uid == os.geteuid() and not mode & stat.S_ISVTX
            yield Finding(
                "files.mode",
                "warning",
                f"{path} has mode {mode:03o}, which gives other users permission to "
                f"{'change' if mode & forbidden & 0o022 else 'read'} it.",
                f"chmod {wanted:o} {shlex.quote(str(path))}",
                partial(Path.chmod, path, wanted) if ours else None,
            )
