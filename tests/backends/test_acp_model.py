"""On ACP the configured model is used, or the difference is reported."""

import json
import sys
from pathlib import Path

import pytest

from madang.core.events import Notice
from madang.testing.backends import claude_home, use_backend


def notices(answer):
    return [update.text for update in answer.updates if isinstance(update, Notice)]


async def test_claude_runs_the_configured_model_whatever_its_own_settings_say(house):
    use_backend(house, "acp")
    models = {"anthropic/claude-opus-4-6": {"alias": "best"}}
    house.configure(agents={"defaults": {"model": "best", "models": models}})
    (claude_home(house) / ".claude").mkdir()
    (claude_home(house) / ".claude/settings.json").write_text(json.dumps({"model": "haiku"}))
    await house.start()

    assert not notices(await house.say("hi"))
    assert house.model.requests[-1].model == "claude-opus-4-6"
    assert "Backend model: claude-opus-4-6" in (await house.say("/status")).text

    await house.say("hi", model="acp/claude-sonnet-4-5")
    assert house.model.requests[-1].model == "claude-sonnet-4-5"

    house.configure(agents={"defaults": {"model": "openai/gpt-5.4"}})
    assert "does not offer openai/gpt-5.4" in notices(await house.say("hi"))[0]


@pytest.mark.parametrize("model", ["maker/large", "maker/huge", "acp/default"])
async def test_another_agent_is_given_the_model_if_it_offers_it(house, model):
    agent = {"command": sys.executable, "args": [str(Path(__file__).with_name("plain_acp_agent.py"))]}
    house.configure(agents={"defaults": {"model": model, "runtime": {"type": "acp", "acp": agent}}})
    await house.start()

    told = notices(await house.say("hi")) + notices(await house.say("again"))

    assert ('{"brain": "large"}' in (house.workspace / "agent.log").read_text()) == (model == "maker/large")
    difference = "does not offer maker/huge, and uses its own model, small"
    assert [difference in text for text in told] == ([True] if model == "maker/huge" else [])
    assert (difference in (await house.say("/status")).text) == (model == "maker/huge")
