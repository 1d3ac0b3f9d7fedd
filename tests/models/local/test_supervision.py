import asyncio
import os
import re
import signal
from pathlib import Path

import pytest

from madang.config.loading.loader import parse_config
from madang.core.models import ModelError
from madang.extras import how_to_install
from madang.models.local import extra
from madang.models.local.engine import LocalEngine


@pytest.fixture
def env(fake_engine_path):
    return {"PATH": fake_engine_path, "OPENAI_API_KEY": "sk-private"}


@pytest.fixture
def settings():
    return {}


@pytest.fixture
async def engine(scratch_home, env, settings, http):
    async with LocalEngine(lambda: parse_config({"models": {"local": settings}}, scratch_home, env), http) as engine:
        yield engine


async def use(engine, name, notices=None):
    async with engine.serve(name, [].append if notices is None else notices.append) as server:
        return server


async def ended(server):
    await asyncio.wait_for(server.process.wait(), 60)
    return server.process.returncode is not None


async def test_calls_share_one_server_that_starts_on_first_use(engine, fake_weights):
    name, notices = fake_weights(), []
    assert await engine.health() == []
    servers = await asyncio.gather(*(use(engine, name, notices) for _ in range(4)))
    assert len({server.process.pid for server in servers}) == 1
    assert [notice.text for notice in notices] == [f"Loading local/{name}"] * 4
    assert await engine.health() == [{"model": f"local/{name}", "status": "Ready", "pid": servers[0].process.pid}]


async def test_the_server_is_on_loopback_has_its_own_key_and_sees_no_other(engine, fake_weights, http):
    server = await use(engine, fake_weights())
    async with http().get(server.url, headers={"Authorization": f"Bearer {server.key}"}) as response:
        started = (await response.json())["started_with"]
    assert started["host"] == "127.0.0.1"
    assert started["env"]["LLAMA_API_KEY"] == server.key
    assert "sk-private" not in started["env"].values()


async def test_a_dead_server_is_replaced(engine, fake_weights):
    first = await use(engine, name := fake_weights())
    os.kill(first.process.pid, signal.SIGKILL)
    await ended(first)
    second = await use(engine, name)
    assert second.process.pid != first.process.pid
    assert second.process.returncode is None


async def test_an_idle_server_stops_but_not_during_a_call(engine, settings, fake_weights):
    settings["idleMinutes"] = 0.001
    async with engine.serve(name := fake_weights(), [].append) as server:
        await asyncio.sleep(0.3)
        assert server.process.returncode is None
    assert await ended(server)
    assert (await use(engine, name)).process.pid != server.process.pid


async def test_closing_the_engine_ends_its_server(engine, fake_weights):
    async with engine:
        server = await use(engine, fake_weights())
    assert server.process.returncode is not None


async def test_another_model_unloads_only_the_unused_ones(engine, fake_weights):
    async with engine.serve(fake_weights("busy"), [].append) as busy:
        unused = await use(engine, fake_weights("unused"))
        await use(engine, fake_weights("new"))
        assert await ended(unused)
        assert busy.process.returncode is None


async def test_a_stopped_call_leaves_the_load_to_the_others(engine, fake_weights):
    name, notices = fake_weights(), []
    (loading := Path(name).with_suffix(".loading")).touch()
    stopped, waiting = (asyncio.create_task(use(engine, name, notices)) for _ in range(2))
    while not (notices or waiting.done()):
        await asyncio.sleep(0.01)
    stopped.cancel()
    loading.unlink()
    assert (await waiting).process.returncode is None


async def test_a_failed_load_gives_the_engines_reason_and_is_tried_again(engine, fake_weights):
    with pytest.raises(ModelError, match="unknown model architecture: 'novel'") as failure:
        await use(engine, fake_weights(error="unknown model architecture: 'novel'"))
    assert failure.value.kind == "setup"
    assert (await use(engine, fake_weights())).process.returncode is None


async def test_the_context_window_is_what_the_model_can_take(engine, settings, fake_weights):
    first = await use(engine, name := fake_weights(trained=8192))
    assert engine.describe(name).context_window == 8192
    settings["contextWindow"] = 4096
    assert (await use(engine, name)).context_window == 4096
    assert await ended(first)


@pytest.mark.parametrize(("template", "calls_tools"), [("<|im_start|>", True), ("[INST]", False)])
async def test_a_model_without_tools_gets_a_template_or_a_notice(engine, fake_weights, template, calls_tools):
    notices = []
    assert (await use(engine, fake_weights(tools=False, template=template), notices)).calls_tools == calls_tools
    assert ("can only chat" in notices[-1].text) != calls_tools


@pytest.mark.parametrize(
    ("name", "message"),
    [("./missing.gguf", "There is no model at"), ("justaword", "names no model"), ("", "names no model")],
)
async def test_a_wrong_name_says_what_to_write(engine, name, message):
    with pytest.raises(ModelError, match=message):
        await use(engine, name)


async def test_a_missing_extra_gives_the_install_command(engine, env, tmp_path, monkeypatch):
    monkeypatch.setattr(extra, "ENGINE", ("an_engine_that_is_not_installed",))
    env["PATH"] = str(tmp_path)
    with pytest.raises(ModelError, match=re.escape(how_to_install("local"))):
        await use(engine, "owner/repo")
