import json
import sys
from pathlib import Path

import pytest

from madang.config.home import Home
from madang.system.http import Http


@pytest.fixture
def scratch_home(tmp_path):
    return Home.from_env({"MADANG_HOME": str(tmp_path / "state")})


@pytest.fixture
async def http():
    client = Http()
    yield client
    await client.close()


@pytest.fixture
def fake_engine_path(tmp_path):
    """A PATH whose `llama-server` is the fake."""
    program = tmp_path / "bin" / "llama-server"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name("fake_llama_server.py")}" "$@"\n'
    )
    program.chmod(0o755)
    return str(program.parent)


@pytest.fixture
def fake_weights(tmp_path):
    def write(name="model", **behaviour):
        path = tmp_path / f"{name}.gguf"
        path.write_text(json.dumps(behaviour))
        return str(path)

    return write
