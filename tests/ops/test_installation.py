"""The records here are what pip, uv and pipx leave in an environment."""

import json
import shlex
import sys

import pytest

from madang import extras
from madang.extras import how_to_install

PACKAGES = ["pillow>=11", "pypdf>=6"]
PIP = [sys.executable, "-m", "pip", "install"]
UV = ["uv", "pip", "install", "--python", sys.executable]
GIT = {"url": "https://git.example/madang", "vcs_info": {"vcs": "git", "commit_id": "0a", "requested_revision": "v1"}}
RECEIPT = '[tool]\nrequirements = [{name = "madang", extras = ["otel"]}, {name = "pager", specifier = ">=2"}]'


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def command(installer, origin, files=()):
        for name in ("madang", "pager"):
            (tmp_path / f"{name}-1.dist-info").mkdir()
        record = tmp_path / "madang-1.dist-info"
        needs = ["click", "apprise; extra == 'apprise'", *(f"{name}; extra == 'web'" for name in PACKAGES)]
        (record / "METADATA").write_text("Name: madang\n" + "".join(f"Requires-Dist: {need}\n" for need in needs))
        (record / "INSTALLER").write_text(installer + "\n")
        if origin:
            (record / "direct_url.json").write_text(json.dumps(origin))
        for name, text in {"uv": "", "pip.py": "", **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        (tmp_path / "uv").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "prefix", str(tmp_path))
        monkeypatch.setattr(extras, "_SOURCE_ROOT", tmp_path / "my clone")
        return shlex.split(how_to_install("web").split("`")[1])

    return command


@pytest.mark.parametrize("origin", [None, GIT, {"url": "file:///gone/madang-1-py3-none-any.whl", "archive_info": {}}])
@pytest.mark.parametrize(("installer", "command"), [("pip", PIP), ("uv", UV)])
def test_an_installed_copy_gets_the_extras_own_packages(installed, origin, installer, command):
    assert installed(installer, origin) == [*command, *PACKAGES]


def test_a_clone_is_named_by_its_path(installed, tmp_path):
    clone = {"my clone/pyproject.toml": "", "my clone/src/madang/__init__.py": ""}
    assert installed("pip", None, clone) == [*PIP, "-e", f"{tmp_path}/my clone[web]"]


def test_pipx_injects(installed, tmp_path):
    assert installed("pip", GIT, {"pipx_metadata.json": "{}"}) == ["pipx", "inject", tmp_path.name, *PACKAGES]


def test_a_uv_tool_keeps_its_source_extras_and_plugins(installed):
    source = "madang[otel,web] @ git+https://git.example/madang@v1"
    assert installed("uv", GIT, {"uv-receipt.toml": RECEIPT}) == ["uv", "tool", "install", source, "--with", "pager>=2"]


@pytest.mark.parametrize("origin", [None, {"url": "file:///gone/madang-1-py3-none-any.whl", "archive_info": {}}])
def test_a_uv_tool_with_no_source_is_never_looked_up_by_name(installed, origin):
    assert installed("uv", origin, {"uv-receipt.toml": RECEIPT}) == [*UV, *PACKAGES]
