"""Skips a pytest test, visibly, when something from outside is missing. With MADANG_TEST_STRICT=1 it fails."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

import pytest


def missing(what: str) -> NoReturn:
    if os.environ.get("MADANG_TEST_STRICT"):
        pytest.fail(f"{what} is missing, and MADANG_TEST_STRICT forbids skipping")
    pytest.skip(f"needs {what}; .ci/install installs it")


def tools_folder() -> Path:
    return Path(os.environ.get("MADANG_TEST_TOOLS", ".tools")).absolute()


def tool(relative: str) -> Path:
    """A file that `.ci/install` installs for the tests. The machine's own copy is never used."""
    path = tools_folder() / relative
    return path if path.exists() else missing(relative)


def program(name: str) -> str:
    """A system program, such as tmux."""
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin") or missing(name)


def module(name: str) -> None:
    if find_spec(name) is None:
        missing(f"the Python module {name}")


def shared(relative: str) -> Path:
    """Other people's data, which is kept beside the checkout and never in it."""
    path = Path(os.environ.get("MADANG_TEST_SHARED", "../shared")).absolute() / relative
    return path if path.exists() else pytest.skip(f"needs ../shared/{relative}")
