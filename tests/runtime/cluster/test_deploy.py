"""The container files, as far as they can be checked with no Docker engine."""

import json
import re
import shutil
import subprocess
import tomllib

import click

from madang.cli.main import cli
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.testing import needs
from tests.support import ROOT


def parse(args):
    """Raises unless the real command line takes these arguments."""
    command = cli
    while isinstance(command, click.Group):
        command, args = command.get_command(click.Context(command), args[0]), args[1:]
    return command.make_context(command.name, args).params


def test_compose_takes_the_file_and_madang_takes_its_commands_and_config(tmp_path):
    deploy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns(".env"))
    command = [needs.tool("compose/bin/docker-compose"), "config", "--format", "json"]
    (deploy / ".env").write_text("POSTGRES_PASSWORD=pw\n")
    assert "Set MADANG_GATEWAY_TOKEN" in subprocess.run(command, cwd=deploy, capture_output=True, text=True).stderr

    (deploy / ".env").write_text("POSTGRES_PASSWORD=pw\nMADANG_GATEWAY_TOKEN=a-long-token-0123\nMADANG_MODEL=a/b\n")
    services = json.loads(subprocess.run(command, cwd=deploy, capture_output=True, check=True).stdout)["services"]
    assert parse(services["gateway"]["command"])["port"] is None
    assert parse(services["worker"]["command"])["slots"] == 16
    config = load_config(Home(tmp_path, deploy / "config/madang.json"), services["worker"]["environment"])
    assert config.storage.url == "postgresql://madang:pw@postgres/madang"
    assert not config.warnings
    assert config.gateway.port == services["gateway"]["ports"][0]["target"]


def test_the_image_is_built_from_files_and_extras_that_exist():
    dockerfile, sent = (ROOT / "Dockerfile").read_text(), (ROOT / ".dockerignore").read_text().split()
    copied = [name for line in re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.M) for name in line.split()]
    assert "src" in copied
    assert all((ROOT / name).exists() and f"!{name}" in sent for name in copied)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert re.search(r"^ARG EXTRAS=(\w+)", dockerfile, re.M)[1] in extras
    assert parse(json.loads(re.search(r"^CMD (.*)", dockerfile, re.M)[1]))["chat"] is False
