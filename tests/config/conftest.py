import json

import pytest
from click.testing import CliRunner

from madang.cli.main import cli
from madang.config.home import Home
from madang.config.loading.loader import ConfigError, load_config


class Files:
    """A scratch home, with ways to write its files and read them as Madang does."""

    def __init__(self, path):
        self.path, self.home = path, Home(path, path / "madang.json")

    def write(self, content, name="madang.json"):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content, indent=2) if isinstance(content, dict) else content
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return file

    def text(self, name="madang.json"):
        return (self.path / name).read_bytes().decode()

    def load(self, content=None, **environ):
        if content is not None:
            self.write(content)
        return load_config(self.home, environ)

    def refusal(self, content=None, **environ):
        with pytest.raises(ConfigError) as raised:
            self.load(content, **environ)
        return str(raised.value)

    def run(self, *args, stdin=None):
        env = {"MADANG_HOME": str(self.path), "MADANG_CONFIG": None, "HOME": str(self.path)}
        return CliRunner().invoke(cli, args, env=env, input=stdin, catch_exceptions=False)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
