"""How Madang is set up on this machine: file modes, the service's variables and the extras."""

import os
import shlex
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from madang.app import telemetry
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.config.report import ConfigError
from madang.config.roster import dotenv_folders
from madang.config.snapshot import Config
from madang.findings import Finding
from madang.ops.service.control import find_manager
from madang.ops.service.manager import user_folder
from madang.ops.service.variables import OF_THE_LOGIN, service_variables
from madang.system.spellings import spellings

_ANY_ACCESS = 0o077
_WORLD_WRITE = 0o002
_REINSTALL = "Run `madang gateway install` again from this shell."


def check_extras(config: Config) -> Iterator[Finding]:
    for extra in telemetry.wanted(config):
        if problem := telemetry.lack(extra):
            yield Finding("extra.missing", "error", f"`diagnostics` switches on {extra}, which cannot start.", problem)


def check_modes(home: Home, config: Config | None) -> Iterator[Finding]:
    """Files that other users can read or change."""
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


def check_service(config: Config) -> Iterator[Finding]:
    """An installed service that would run with other variables than this shell gives."""
    manager = find_manager(config.home, config.env)
    if not manager or not manager.file.exists():
        return
    try:
        seen = load_config(config.home, {"HOME": str(user_folder(config.env)), **manager.variables()}).env
    except ConfigError as error:
        yield Finding(
            "service.variables", "error", f"The service cannot load the config: {error.errors[0]}", _REINSTALL
        )
        return
    wanted = service_variables(config, config.env)
    lacking = [
        name
        for name, value in (wanted.process | wanted.dotenv).items()
        if seen.get(name) != value and name not in wanted.spare and not OF_THE_LOGIN.fullmatch(name)
    ]
    if lacking:
        message = f"The installed service lacks this shell's {', '.join(lacking)}, so it runs with other settings."
        yield Finding("service.variables", "warning", message, _REINSTALL)
