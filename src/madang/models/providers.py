"""The providers that need no config."""

from dataclasses import dataclass

ANTHROPIC = "anthropic-messages"
OPENAI = "openai-completions"
RESPONSES = "openai-responses"
OLLAMA = "ollama"


@dataclass(frozen=True, slots=True)
class Provider:
    """What is built in about a provider."""

    base_url: str = ""
    key_variables: tuple[str, ...] = ()  # with none, it needs no key
    api: str = OPENAI
    url_variable: str = ""
    quirks: frozenset[str] = frozenset()


_STRICT = frozenset({"no_extra_fields"})
BUILT_IN = {
    "anthropic": Provider("https://api.anthropic.com", ("ANTHROPIC_API_KEY",), ANTHROPIC, "ANTHROPIC_BASE_URL"),
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        api=RESPONSES,
        url_variable="OPENAI_BASE_URL",
        quirks=frozenset({"max_completion_tokens"}),
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), quirks=frozenset({"openrouter"})),
    "google": Provider("https://generativelanguage.googleapis.com/v1beta/openai", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "cerebras": Provider("https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), quirks=_STRICT),
    "deepseek": Provider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), quirks=_STRICT),
    "hyperclova": Provider("https://clovastudio.stream.ntruss.com/v1/openai", ("CLOVASTUDIO_API_KEY",)),
    "minimax": Provider("https://api.minimax.io/anthropic", ("MINIMAX_API_KEY",), ANTHROPIC),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), quirks=_STRICT | {"short_ids"}),
    "moonshot": Provider("https://api.moonshot.ai/v1", ("MOONSHOT_API_KEY",)),
    "together": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    "upstage": Provider("https://api.upstage.ai/v1", ("UPSTAGE_API_KEY",)),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "zai": Provider("https://api.z.ai/api/paas/v4", ("ZAI_API_KEY",)),
    "ollama": Provider("http://127.0.0.1:11434/v1", api=OLLAMA),
    "lmstudio": Provider("http://127.0.0.1:1234/v1"),
    "vllm": Provider("http://127.0.0.1:8000/v1"),
    "amazon-bedrock": Provider(api="bedrock-converse-stream"),
    "google-vertex": Provider(api="google-vertex"),
}

# The provider of a model that is named without one.
MAKERS = {"claude-": "anthropic", "gpt-": "openai", "gemini-": "google"}


def usual_key_variable(provider: str) -> str:
    """Where the key of a provider is looked for when nothing else is known of it."""
    return f"{provider.upper().replace('-', '_')}_API_KEY"
