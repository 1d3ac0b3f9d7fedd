"""The profiles against what pydantic-ai and genai-prices know of the same models."""

import pytest
from genai_prices.data import providers
from pydantic_ai.profiles.google import GoogleOpenAPISchemaTransformer
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.deepseek import DeepSeekProvider
from pydantic_ai.providers.moonshotai import MoonshotAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

from madang.models.price_table import listing
from madang.models.profiles import profile_of


def listed(provider, *prefixes):
    models = next(row.models for row in providers if row.id == provider)
    found = [model for model in models if model.id.startswith(prefixes or "") and ":" not in model.id]
    assert found
    return found


def disagreeing(models, ours, theirs):
    return [model.id for model in models if bool(ours(profile_of(model.id))) != bool(theirs(model.id))]


@pytest.mark.parametrize(("name", "provider"), [("deepseek", DeepSeekProvider), ("moonshotai", MoonshotAIProvider)])
def test_reasoning_goes_back_in_the_field_that_pydantic_ai_uses(name, provider):
    def theirs(model):
        profile = provider.model_profile(model)
        how = (profile["openai_chat_send_back_thinking_parts"], profile["openai_chat_thinking_field"])
        return how == ("field", "reasoning_content")

    assert disagreeing(listed(name), lambda ours: "reasoning_content" in ours.quirks, theirs) == []


def test_claude_thinks_as_pydantic_ai_has_it():
    models = listed("anthropic", "claude-")
    adaptive = disagreeing(
        models,
        lambda ours: "adaptive_thinking" in ours.quirks,
        lambda model: AnthropicProvider.model_profile(model).get("anthropic_supports_adaptive_thinking"),
    )
    xhigh = disagreeing(
        models,
        lambda ours: ours.quirks & {"adaptive_thinking", "no_xhigh"} == {"adaptive_thinking"},
        lambda model: AnthropicProvider.model_profile(model).get("anthropic_supports_xhigh_effort"),
    )
    assert adaptive == []
    assert xhigh == []


MAKERS = ("mistralai/", "x-ai/", "qwen/", "meta-llama/", "minimax/", "z-ai/", "deepseek/", "moonshotai/", "anthropic/")


def test_behind_openrouter_ids_and_images_are_at_least_as_strict_as_in_pydantic_ai():
    missed = []
    for model in listed("openrouter", *MAKERS):
        ours = profile_of(model.id)
        theirs = OpenRouterProvider.model_profile(model.id)
        if theirs.get("tool_call_id_length") == 9 and "short_ids" not in ours.quirks:
            missed.append((model.id, "ids"))
        if "image/gif" not in theirs.get("supported_image_media_types", ["image/gif"]) and "no_gif" not in ours.quirks:
            missed.append((model.id, "gif"))
    assert missed == []


def test_gemini_is_spared_each_keyword_that_pydantic_ai_removes():
    number = {"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 9, "examples": [1], "const": 1}
    thing = {"type": "object", "additionalProperties": False, "patternProperties": {}, "propertyNames": {}}
    removed = set()
    for schema in (number, thing | {"$schema": "x", "discriminator": {}}):
        removed |= schema.keys() - GoogleOpenAPISchemaTransformer(schema).walk().keys()
    assert len(removed) == 9
    assert removed <= profile_of("google/gemini-3.5-flash").schema.refused


@pytest.mark.parametrize(
    ("provider", "prefix"), [("anthropic", "claude-"), ("moonshotai", "kimi-"), ("x-ai", "grok-4"), ("zai", "GLM-")]
)
def test_a_familys_own_window_is_never_above_the_listed_one(provider, prefix):
    models = [model for model in listed(provider, prefix) if model.context_window]
    assert [model.id for model in models if profile_of(model.id).window > model.context_window] == []


@pytest.mark.parametrize(
    ("model", "window", "reply"),
    [
        ("accounts/fireworks/models/kimi-k2p6", 262_144, 32_000),
        ("deepseek-ai/DeepSeek-V4-Pro", 1_000_000, 32_000),
        ("x-ai/grok-4.3", 256_000, 32_000),
        ("HCX-005", 128_000, 4096),
        ("HCX-DASH-002", 32_000, 4096),
        ("solar-pro2", 65_536, 16_000),
        ("house-model", 128_000, 8192),
    ],
)
async def test_a_model_on_any_host_gets_the_limits_of_its_family(rig, model, window, reply):
    await rig.ask(model=f"fake/{model}")
    assert rig.pool.resolve("main", f"fake/{model}").context_window == window
    assert rig.last.body["max_tokens"] == reply


def test_solar_has_a_price():
    assert listing("upstage", "https://api.upstage.ai/v1", "solar-pro3-260126")[1] == [[0, 0.15, 0.6]]


async def test_the_listed_window_holds_unless_the_config_gives_one(rig):
    rows = [{"id": "gpt-5.5", "contextWindow": 50_000}, {"id": "gpt-5.4", "contextTokens": 300_000}]
    rig.configure(providers={"openai": {**rig.server.provider(), "models": rows}})
    models = [rig.pool.resolve("main", f"openai/{name}") for name in ("gpt-6.2-sol", "gpt-5.4", "gpt-5.5")]
    windows = [(await rig.pool.fitted("main", model)).context_window for model in models]
    assert windows == [1_050_000 - 128_000, 300_000, 50_000]
