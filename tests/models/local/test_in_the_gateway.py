import json
from pathlib import Path

import aiohttp
import pytest

from madang.core.events import Notice
from madang.models.detect import setup_help
from madang.testing.household import eventually


@pytest.fixture
def model(house, fake_engine_path, fake_weights):
    house.env |= {"PATH": fake_engine_path, "MADANG_MODEL": f"local/{fake_weights()}"}
    return Path(fake_weights())


async def test_a_turn_starts_the_engine_and_says_so(house, model):
    await house.start()
    answer = await house.say("Hello")
    assert answer.text == "From the engine."
    assert Notice(f"Loading local/{model}") in answer.updates
    request = json.loads(model.with_suffix(".request").read_text())
    assert request["tools"]
    assert request["chat_template_kwargs"] == {"enable_thinking": False}


async def test_a_turn_survives_the_engine_dying_under_it(house, model):
    (crash := model.with_suffix(".crash")).touch()
    await house.start()
    assert (await house.say("Hello")).text == "From the engine."
    assert not crash.exists()


async def test_the_engine_does_not_outlive_a_killed_gateway(house, model):
    await house.spawn()
    await house.say("Hello")
    url = f"http://127.0.0.1:{model.with_suffix('.port').read_text()}"

    async def gone():
        try:
            async with house.http.get(url):
                return False
        except aiohttp.ClientError:
            return True

    assert not await gone()
    await house.kill()
    await eventually(gone)


async def test_a_reload_gives_a_new_agent_its_starter_files(house):
    house.configure(agents={"defaults": {"skipBootstrap": None}})
    await house.start()
    assert (house.workspace / "SOUL.md").is_file()
    house.configure(agents={"entries": {"main": {"default": True}, "bori": {"name": "보리", "workspace": "bori"}}})
    await house.say("Hello", agent="bori")
    assert "보리" in (house.home.path / "bori/IDENTITY.md").read_text()


async def test_a_first_command_without_a_model_explains_and_a_later_key_is_enough(house):
    house.home.config_file.unlink()
    first = await house.cli("agent", "--message", "Hello")
    assert "Created" in first.stderr
    assert setup_help() in first.stdout + first.stderr
    assert "Traceback" not in first.stderr
    provider = house.model.provider(api="openai-completions")
    house.env |= {"OPENAI_API_KEY": provider["apiKey"], "OPENAI_BASE_URL": provider["baseUrl"]}
    second = await house.cli("agent", "--message", "Hello")
    assert second.code == 0
    assert "because OPENAI_API_KEY is set" in second.stderr
    assert len(house.model.requests) == 1
