"""Models as a user meets them: through a real gateway and the `madang models` command."""

import json

import pytest

from madang.config.loading.loader import load_config
from madang.testing import Reply

PRICED = {"id": "model", "cost": {"input": 2, "output": 10}}


@pytest.fixture
def two_models(house):
    house.configure(
        models={"providers": {"fake": {"models": [PRICED]}, "spare": house.model.provider("anthropic-messages")}},
        agents={"defaults": {"model": {"primary": "fake/model", "fallbacks": ["spare/other"]}}},
    )
    return house


async def test_a_rate_limited_primary_hands_over_in_mid_turn_and_status_shows_it_resting(two_models):
    house = two_models
    house.write("note.md", "three o'clock")
    await house.start()
    house.model.script(Reply(calls=[("read", {"path": "note.md"})]), Reply(status=429, headers={"Retry-After": "900"}))
    assert (await house.say("<<one>>")).text.endswith("ack:one")
    assert "three o'clock" in house.model.requests[-1].tool_results[0]
    assert (await house.say("<<two>>")).text.endswith("ack:two")
    assert [request.model for request in house.model.requests] == ["model", "model", "other", "other"]
    assert "rate_limit" in json.dumps(await house.explain())
    status = await house.cli("models", "status")
    assert "after rate_limit: fake/model" in status.stdout
    assert "fake-model-key" not in status.stdout


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
async def test_a_session_goes_on_after_each_kind_of_bad_reply(house, api):
    house.configure(models={"providers": {"fake": {**house.model.provider(api), "maxRetries": 0}}})
    await house.start()
    bad = [
        Reply(),
        Reply("\ud800\x00"),
        Reply("half of it", cut_after=3),
        Reply(raw="<html>"),
        Reply("no", status=400),
        Reply(calls=[("read", '{"path": '), ("", {})]),
        Reply(calls=[("read", "")], stop="length"),
        Reply(thinking="nothing else", stop="refusal"),
        Reply("loop " * 30_000),
    ]
    for number, reply in enumerate(bad):
        house.model.script(reply)
        assert (await house.say("hello")).text.strip(), reply
        assert (await house.say(f"<<n{number}>>")).text == f"ack:n{number}"
    assert not house.model.rejected


async def test_openai_with_only_a_key_uses_tools_and_explain_shows_a_changed_level(house):
    house.env |= {"OPENAI_API_KEY": "fake-model-key", "OPENAI_BASE_URL": f"{house.model.url}/v1"}
    house.configure(agents={"defaults": {"model": "openai/gpt-6.2-sol", "thinkingDefault": "minimal"}})
    house.write("note.md", "three o'clock")
    await house.start()
    house.model.script(Reply(thinking="Read it.", calls=[("read", {"path": "note.md"})]))
    assert (await house.say("<<one>>")).text == "ack:one"
    assert "reasoning" in [item.get("type") for item in house.model.requests[-1].body["input"]]
    assert "so it thinks at low" in (await house.cli("explain")).stdout


@pytest.mark.parametrize("said", ["이 모델은 {:,}개까지만 받습니다.", "最多支持{}个。"])
async def test_a_full_window_in_another_language_leads_to_compaction(house, said):
    house.model.responder = lambda request: Reply(said.format(16384), status=400) if request.tokens > 16384 else None
    await house.start()
    for number in range(5):
        assert (await house.say(f"{'word ' * 3000}<<n{number}>>")).text == f"ack:n{number}"
    assert any(request.tokens > 16384 for request in house.model.requests)


async def test_list_shows_roles_prices_and_what_a_provider_offers(two_models):
    house = two_models
    await house.start()
    listing = await house.link.call("GET", "/api/models")
    assert [(model["model"], model["role"], model["price"]) for model in listing["models"]] == [
        ("fake/model", "primary", {"input": 2, "output": 10}),
        ("spare/other", "fallback", None),
    ]
    assert "Set GROQ_API_KEY" in (await house.cli("models", "list", "--all")).stdout
    assert (await house.cli("models", "list", "--provider", "spare")).stdout == "spare/fake-model\n"


async def test_a_probe_finds_a_dead_key_with_no_gateway_running(two_models):
    house = two_models
    house.model.responder = lambda request: Reply(status=401) if request.model == "other" else None
    done = await house.cli("models", "status", "--probe", "--json")
    primary, fallback = done.json["models"]
    assert (done.code, primary["problem"]) == (1, None)
    assert "refused the API key" in fallback["problem"]


async def test_set_keeps_the_fallbacks_and_refuses_a_typo(two_models):
    house = two_models
    await house.start()
    refused = await house.cli("models", "set", "fkae/new")
    assert refused.code == 1
    assert 'Did you mean "fake"?' in refused.stderr
    assert (await house.cli("models", "set", "fake/new")).code == 0
    await house.say("hello")
    assert house.model.requests[-1].model == "new"
    assert [str(model) for model in house.services.models.chain("main")] == ["fake/new", "spare/other"]


async def test_set_as_the_very_first_command_still_makes_a_gateway_token(house):
    house.home.config_file.unlink()
    done = await house.cli("models", "set", "openai/gpt-5.4")
    assert done.code == 0
    assert "Set OPENAI_API_KEY" in done.stderr
    config = load_config(house.home, house.env)
    assert config.gateway.auth.token
    assert config.agents.defaults.model.primary == "openai/gpt-5.4"
