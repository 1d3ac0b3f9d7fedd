"""The folders that programs installed by the user need, without the settings and keys that lie beside them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from madang.permissions.shell.sandbox import SYSTEM

_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "Cellar", "opt", "versions", "installs", "plugins", "pyvenv.cfg")
_IN_HOME = (
    *(".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs"),
    *(".local/share/mise/installs", ".pyenv/versions", ".pyenv/version", ".nvm/versions", ".rustup", ".volta/tools"),
    *(".tool-versions", "Library/Python"),
)


def installed_programs(path: Sequence[Path], home: Path, own: Sequence[Path]) -> list[Path]:
    """`path` is PATH with links resolved. A link in one of the agent's `own` folders could lead anywhere."""

    def is_apart(folder: Path) -> bool:
        return not home.is_relative_to(folder) and not any(folder.is_relative_to(it) for it in own)

    folders = set(filter(is_apart, path))
    # The system's own folders hold thousands of links, and none that leads out of them.
    targets = {target for it in folders if not _is_system(it) or "local" in it.parts for target in _targets(it)}
    folders |= {target.parent for target in targets if target.parent.name == "bin"}
    found = {*folders, *targets, *(home / name for name in _IN_HOME)}
    for prefix in (folder.parent for folder in folders if folder.name in ("bin", "sbin", "shims")):
        is_personal = prefix in (home, home / ".local")
        found |= {prefix / name for name in (("lib",) if is_personal else (*_BESIDE_BIN, "share"))}
    real = {it.resolve() for it in found if os.path.exists(it)}  # noqa: PTH110 - which does not raise
    return [it for it in real if is_apart(it) and not _is_system(it) and real.isdisjoint(it.parents)]


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM)


def _targets(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        links = [it.path for it in entries if it.is_symlink() and it.is_file() and os.access(it.path, os.X_OK)]
        yield from (Path(link).resolve() for link in links)
