import asyncio
import io
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.app import local_setup
from madang.app.first_run import prepare
from madang.config.editing.editor import set_key
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.core.errors import MadangError
from madang.extras import how_to_install
from madang.models import detect
from madang.models.local import extra
from madang.models.local.source import ModelSource


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name != "PYTHONPATH":
            monkeypatch.delenv(name)
    for name, value in {"HOME": str(tmp_path), "OLLAMA_HOST": "off", "LMSTUDIO_HOST": "off"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def start(scratch_home, monkeypatch):
    """Start once, and return what was said and the model that the config names."""

    async def run(typed=None):
        said = []
        if typed is not None:
            monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        await prepare(scratch_home, interactive=typed is not None, tell=said.append)
        return "\n".join(said), load_config(scratch_home).settings(None).model.primary

    return run


@pytest.fixture
async def serve(monkeypatch):
    monkeypatch.setattr(detect, "PROBE_SECONDS", 60)

    async def start_server(variable, models, without_tools=()):
        async def listing(_):
            if isinstance(models, str):
                return web.Response(text=models)
            return web.json_response({"object": "list", "data": [{"id": name} for name in models]})

        async def show(request):
            plain = (await request.json())["model"] in without_tools
            return web.json_response({"capabilities": ["completion"] if plain else ["completion", "tools"]})

        app = web.Application()
        app.add_routes([web.get("/v1/models", listing), web.post("/api/show", show)])
        server = await stack.enter_async_context(TestServer(app))
        monkeypatch.setenv(variable, f"127.0.0.1:{server.port}")
        return f"http://127.0.0.1:{server.port}/v1"

    async with AsyncExitStack() as stack:
        yield start_server


async def test_a_new_home_is_private_and_valid_and_says_how_to_get_a_model(start, scratch_home):
    said, model = await start()
    config = load_config(scratch_home)
    assert model is None
    assert detect.setup_help() in said
    assert len(config.gateway.auth.token) == 48
    assert config.gateway.auth.token not in said
    assert not config.warnings
    assert [stat.S_IMODE(path.stat().st_mode) for path in (scratch_home.path, scratch_home.config_file)] == [
        0o700,
        0o600,
    ]


@pytest.mark.parametrize("variable", detect.KEY_MODELS)
async def test_a_key_exported_later_is_found_and_never_written(start, scratch_home, monkeypatch, variable):
    await start()
    monkeypatch.setenv(variable, "sk-not-for-the-file")
    said, model = await start()
    assert model.startswith(variable.removesuffix("_API_KEY").lower() + "/")
    assert f"Using {model}, because {variable} is set" in said
    assert "sk-not-for-the-file" not in scratch_home.config_file.read_text()
    assert await start() == ("", model)


async def test_a_home_begun_by_config_set_gets_its_token_and_model(start, scratch_home, monkeypatch):
    with pytest.raises(MadangError, match="Nothing was changed"):
        set_key(scratch_home, "gateway.port", "many")
    assert not scratch_home.config_file.exists()
    config = set_key(scratch_home, "gateway.port", 8123)
    assert (config.gateway.port, len(config.gateway.auth.token)) == (8123, 48)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-a-test")
    assert "It is saved as agents.defaults.model" in (await start())[0]


async def test_a_key_in_the_env_file_comes_before_a_server(start, serve, scratch_home):
    await serve("OLLAMA_HOST", ["qwen3:4b"])
    scratch_home.path.mkdir()
    (scratch_home.path / ".env").write_text("ANTHROPIC_API_KEY=\nOPENAI_API_KEY=sk-in-a-file\n")
    assert (await start())[1].startswith("openai/")


async def test_ollamas_first_model_that_can_call_tools_is_chosen(start, serve, scratch_home):
    url = await serve("OLLAMA_HOST", ["nomic-embed-text", "gemma2:2b", "qwen3:4b"], without_tools=["gemma2:2b"])
    said, model = await start()
    assert model == "ollama/qwen3:4b"
    assert "Ollama serves it" in said
    assert load_config(scratch_home).models.providers["ollama"].base_url == url
    assert load_config(scratch_home).models.providers["ollama"].api == "ollama"


async def test_an_ollama_whose_models_cannot_call_tools_is_named(start, serve):
    await serve("OLLAMA_HOST", ["gemma2:2b"], without_tools=["gemma2:2b"])
    assert "Ollama has only gemma2:2b, which cannot call tools" in (await start())[0]


@pytest.mark.parametrize("not_ollama", ["<html>", "[]", '{"data": null}', '{"data": [1, {"id": 2}]}', []])
async def test_lm_studio_is_chosen_when_ollamas_port_has_no_model(start, serve, not_ollama):
    await serve("OLLAMA_HOST", not_ollama)
    await serve("LMSTUDIO_HOST", ["text-embedding-nomic", "qwen/qwen3-4b"])
    assert (await start())[1] == "lmstudio/qwen/qwen3-4b"


@pytest.mark.parametrize(("login", "model"), [("claude.ai", "claude-cli/sonnet"), ("none", "ollama/qwen3:4b")])
async def test_claude_code_comes_before_a_server_if_it_is_logged_in(start, serve, tmp_path, login, model):
    await serve("OLLAMA_HOST", ["qwen3:4b"])
    status = f'{{"authMethod": "{login}"}}'
    (tmp_path / "claude").write_text(f"#!/bin/sh\n[ \"$1\" = --version ] && echo 9.0.0 || echo '{status}'\n")
    (tmp_path / "claude").chmod(0o755)
    assert (await start())[1] == model


async def test_the_override_is_named_and_not_written(start, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unused-key")
    monkeypatch.setenv("MADANG_MODEL", "local/a/b")
    said, model = await start()
    assert "Using local/a/b, because MADANG_MODEL" in said
    assert model is None


async def test_a_persons_own_config_is_left_alone(start, scratch_home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unused-key")
    scratch_home.path.mkdir()
    scratch_home.config_file.write_text("{}")
    assert await start(typed="") == ("", None)
    assert scratch_home.config_file.read_text() == "{}"


async def test_fallbacks_written_before_a_model_is_found_are_kept(start, scratch_home, monkeypatch):
    await start()
    set_key(scratch_home, "agents.defaults.model", {"fallbacks": ["ollama/spare"]})
    monkeypatch.setenv("OPENAI_API_KEY", "sk-later-key")
    assert (await start())[1].startswith("openai/")
    assert load_config(scratch_home).settings(None).model.fallbacks == ["ollama/spare"]


def test_starts_at_the_same_moment_agree_on_one_token_and_model(scratch_home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-shared-key")
    said = []

    def one_start(_):
        asyncio.run(prepare(scratch_home, interactive=False, tell=said.append))
        config = load_config(scratch_home)
        return config.gateway.auth.token, config.settings(None).model.primary

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(one_start, range(8)))) == 1
    assert sorted(line.split()[0] for line in said) == ["Created", "Using"]


async def test_a_home_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MadangError, match="Set MADANG_HOME"):
        await prepare(Home.from_env({"MADANG_HOME": str(tmp_path / "file/home")}), interactive=False, tell=print)


async def test_a_terminal_is_offered_the_embedded_model(
    start, scratch_home, monkeypatch, fake_engine_path, fake_weights
):
    monkeypatch.setenv("PATH", fake_engine_path)
    downloaded = ModelSource.parse(detect.EMBEDDED_DEFAULT.removeprefix("local/"), scratch_home).stored(".path")
    downloaded.parent.mkdir(parents=True)
    downloaded.write_text(fake_weights())
    said, model = await start(typed="n\n")
    assert model is None
    assert detect.setup_help() in said
    assert (await start(typed="y\n"))[1] == detect.EMBEDDED_DEFAULT


@pytest.mark.parametrize(("typed", "installs"), [("y\nn\n", False), ("y\ny\n", True)])
async def test_the_extra_is_installed_only_when_agreed(start, monkeypatch, tmp_path, capfd, typed, installs):
    monkeypatch.setattr(extra, "ENGINE", ("an_engine_that_is_not_installed",))
    monkeypatch.setattr(local_setup, "installer", lambda: ["/bin/sh", "-c", 'echo installing "$@"; exit 1', "pip"])
    said, model = await start(typed)
    assert ("installing gguf" in capfd.readouterr().err) == installs
    assert model is None
    assert how_to_install("local") in said
