from contextlib import asynccontextmanager

import pytest

from madang.core.errors import MadangError
from madang.core.messages import Usage
from madang.core.models import ModelError, ModelInfo
from madang.models.catalog import Served
from madang.testing.model_server import Reply

WITH_FALLBACK = {"model": {"primary": "fake/a", "fallbacks": ["fake/b"]}}


def names(rig, *args, agent="main"):
    return [str(model) for model in rig.pool.chain(agent, *args)]


def test_an_agents_own_model_inherits_no_fallbacks_and_outranks_madang_model(rig):
    entries = {"main": {"default": True}, "own": {"model": {"primary": "fake/c"}}, "short": {"model": "fake/d"}}
    rig.configure(defaults=WITH_FALLBACK, entries=entries, env={"MADANG_MODEL": "fake/env"})
    assert [names(rig, agent=agent) for agent in entries] == [["fake/env", "fake/b"], ["fake/c"], ["fake/d"]]


def test_a_chosen_model_has_only_the_fallbacks_chosen_with_it(rig):
    rig.configure(defaults=WITH_FALLBACK)
    assert names(rig, "fake/a") == ["fake/a", "fake/b"]
    assert names(rig, "fake/x") == ["fake/x"]
    assert names(rig, "fake/x", ["fake/y", "fake/x"]) == ["fake/x", "fake/y"]
    assert names(rig, None, []) == ["fake/a"]


def test_without_a_model_a_key_picks_one_or_the_error_says_how(rig):
    assert names(rig.configure(defaults={}, env={"OPENAI_API_KEY": "k"}))[0].startswith("openai/")
    with pytest.raises(ModelError, match="ANTHROPIC_API_KEY"):
        names(rig.configure(defaults={}))


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("Opus", "anthropic/claude-opus-4-6"),
        ("row", "fake/row"),
        ("gpt-5.4", "openai/gpt-5.4"),
        (" FAKE/a/B:c", "fake/a/B:c"),
    ],
)
def test_aliases_and_short_names_resolve(rig, name, full):
    rig.configure(
        provider={"models": [{"id": "row"}]}, defaults={"models": {"anthropic/claude-opus-4-6": {"alias": "opus"}}}
    )
    assert str(rig.pool.resolve("main", name)) == full


@pytest.mark.parametrize(
    ("name", "hint"),
    [("antropic/x", 'Did you mean "anthropic"'), ("fake/", "provider/model"), ("fake/a\nb", "provider/model")],
)
def test_a_bad_name_says_what_to_write(rig, name, hint):
    with pytest.raises(MadangError, match=hint):
        rig.pool.resolve("main", name)


async def test_a_misspelt_primary_fails_by_name_and_leaves_its_fallback_in_line(rig):
    rig.configure(defaults={"model": {"primary": "antropic/x", "fallbacks": ["fake/b"]}})
    assert names(rig) == ["antropic/x", "fake/b"]
    with pytest.raises(ModelError, match='Did you mean "anthropic"'):
        await rig.ask()


def test_the_allowlist_holds_for_aliases_and_fallbacks_too(rig):
    aliases = {"fake/dear": {"alias": "dear"}}
    rig.configure(defaults={**WITH_FALLBACK, "models": aliases, "modelPolicy": {"allow": ["ollama/*"]}})
    assert names(rig, "ollama/qwen3:4b", ["fake/b"]) == ["ollama/qwen3:4b", "fake/b"]
    for choice in (["fake/dear"], ["dear"], ["fake/a", ["dear"]]):
        with pytest.raises(MadangError, match="may not use fake/dear"):
            names(rig, *choice)


def test_replace_mode_turns_the_built_in_providers_off(rig):
    with pytest.raises(MadangError, match="no model provider"):
        rig.configure(mode="replace").pool.resolve("main", "openai/gpt-5.4")


async def test_limits_and_parameters_come_from_the_config(rig):
    row = {"id": "m", "contextWindow": 9000, "contextTokens": 8000, "maxTokens": 700, "reasoning": False}
    provider = {"models": [row], "headers": {"X-Region": "kr"}}
    rig.configure(provider=provider, defaults={"model": "fake/m", "models": {"fake/m": {"params": {"temperature": 0}}}})
    assert rig.pool.chain("main") == [ModelInfo("fake", "m", "native", 8000, 700)]
    await rig.ask(max_tokens=5000, thinking="high")
    assert (rig.last.body["max_tokens"], rig.last.body["temperature"], rig.last.headers["x-region"]) == (700, 0, "kr")
    assert "reasoning_effort" not in rig.last.body


async def test_every_key_in_the_environment_is_tried_once(rig):
    env = {"FAKE_API_KEY": " a\n", "FAKE_API_KEY_2": "b", "FAKE_API_KEYS": "c, a,d"}
    rig.configure(provider={"apiKey": None}, env=env).server.responder = lambda _: Reply(status=401)
    with pytest.raises(ModelError):
        await rig.ask()
    assert [request.key for request in rig.server.requests] == ["a", "b", "c", "d"]


async def test_an_agents_own_key_is_for_it_alone_and_cannot_move_the_provider(rig, tmp_path):
    entries = {"main": {"default": True}, "a": {"workspace": "a"}, "b": {"agentDir": "b-keys"}}
    rig.configure(entries=entries, env={"OPENAI_BASE_URL": f"{rig.server.url}/v1", "OPENAI_API_KEY": "shared"})
    for folder in ("a", "b-keys"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / ".env").write_text(f"OPENAI_API_KEY=of-{folder}\nOPENAI_BASE_URL={rig.server.url}/moved\n")
    for agent in ("a", "b", "main"):
        await rig.ask(model="openai/unlisted", agent=agent)
    (tmp_path / "a/.env").write_text('export OPENAI_API_KEY="edited"\r\n', encoding="utf-16")
    rig.server.script(Reply(status=401))
    with pytest.raises(ModelError):
        await rig.ask(model="openai/unlisted", agent="a")
    assert [request.key for request in rig.server.requests] == ["of-a", "of-b-keys", "shared", "edited"]


@pytest.mark.parametrize(
    ("provider", "said"),
    [
        ({"apiKey": "${UNSET}"}, "no API key"),
        ({"apiKey": "열쇠"}, "characters"),
        ({"baseUrl": "${UNSET}"}, "baseUrl"),
        ({"baseUrl": None}, "baseUrl"),
        ({"headers": {"X-Token": "${UNSET}"}}, "X-Token"),
        ({"api": "carrier-pigeon"}, "openai-completions"),
    ],
)
async def test_a_provider_that_is_half_set_up_sends_nothing_and_says_why(rig, provider, said):
    with pytest.raises(ModelError, match=said) as caught:
        await rig.configure(provider=provider).ask()
    assert (caught.value.kind, rig.server.requests) == ("setup", [])


async def test_a_built_in_provider_without_a_key_names_the_variable(rig):
    with pytest.raises(ModelError, match="Set GROQ_API_KEY"):
        await rig.pool.keys("main", ModelInfo("groq", "m"))


async def test_ollama_needs_no_key_and_costs_nothing(rig):
    rig.configure(providers={"ollama": {"baseUrl": rig.server.url, "api": "ollama"}})
    assert (await rig.ask(model="ollama/qwen3:4b")).usage.cost_usd == 0
    assert "authorization" not in rig.last.headers


async def test_cost_comes_from_the_model_row(anthropic_rig):
    cost = {"input": 3, "output": 15, "cacheRead": 0.3}
    anthropic_rig.configure(provider={"models": [{"id": "m", "cost": cost}]})
    anthropic_rig.server.script(Reply("hi", usage=Usage(1000, 100, 10_000, 2000)))
    assert (await anthropic_rig.ask()).usage.cost_usd == pytest.approx(0.003 + 0.0015 + 0.003 + 0.006)
    assert (await anthropic_rig.ask(model="fake/unpriced")).usage.cost_usd is None


async def test_list_prices_agree_with_the_price_library_in_every_tier(rig):
    import genai_prices

    rig.configure(env={"ANTHROPIC_BASE_URL": rig.server.url, "ANTHROPIC_API_KEY": "k"})
    for usage in (Usage(1000, 100, 5000, 300), Usage(150_000, 100, 100_000, 300)):
        rig.server.script(Reply("hi", usage=usage))
        counts = {"cache_read_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
        theirs = genai_prices.Usage(input_tokens=usage.prompt, output_tokens=usage.output, **counts)
        expected = genai_prices.calc_price(theirs, "claude-sonnet-4-5", provider_id="anthropic").total_price
        reply = await rig.ask(model="anthropic/claude-sonnet-4-5")
        assert reply.usage.cost_usd == pytest.approx(float(expected))


async def test_a_hosted_engine_that_dies_is_served_again(rig):
    served = []

    @asynccontextmanager
    async def serve(model_id, emit):
        served.append(model_id)
        yield Served(f"{rig.server.url}/v1", "engine-key")

    rig.pool.add_provider("local", serve, lambda model_id: ModelInfo("local", model_id))
    rig.server.script(Reply("dying words", cut_after=1))
    reply = await rig.ask(model="local//models/A.gguf")
    assert (served, rig.last.key, reply.usage.cost_usd) == (["/models/A.gguf"] * 2, "engine-key", 0)


def test_an_agent_runtime_is_handed_to_a_backend_or_refused(rig):
    rig.configure(defaults={"models": {"anthropic/m": {"agentRuntime": {"id": "a-cli"}}}})
    with pytest.raises(MadangError, match="a-cli"):
        rig.pool.resolve("main", "anthropic/m")
    rig.pool.backend_resolvers.append(lambda agent, provider, model, runtime: ModelInfo(provider, model, runtime))
    assert rig.pool.resolve("main", "anthropic/m").backend == "a-cli"
