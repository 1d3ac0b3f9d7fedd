"""A model of each family, with the strict mode and the wire that serve it."""

import base64
import io
from dataclasses import dataclass

import PIL.Image

from madang.core.messages import Image
from madang.testing.model_server import FakeModelServer
from madang.testing.ollama import FakeOllama


@dataclass(frozen=True)
class Hosted:
    provider: str
    id: str
    family: str | None
    api: str = "openai-completions"
    sees: bool = True

    def __str__(self):
        return f"{self.provider}/{self.id}"

    def server(self):
        return FakeOllama() if self.api == "ollama" else FakeModelServer(family=self.family)

    def settings(self, server):
        """With a window and a cost, so that no child is started to look them up."""
        row = {"id": self.id, "contextWindow": 128_000, "cost": {"input": 0, "output": 0}}
        return {**server.provider(self.api), "maxRetries": 0, "models": [row]}


MODELS = [
    Hosted("claude", "claude-sonnet-4-6", "anthropic", "anthropic-messages"),
    Hosted("gpt", "gpt-6.2-sol", "openai", "openai-responses"),
    Hosted("chat", "gpt-5.2", "openai"),
    Hosted("gemini", "gemini-3.5-flash", "gemini"),
    Hosted("openrouter", "google/gemini-3.5-flash", "openrouter-gemini"),
    Hosted("deepseek", "deepseek-v4-flash", "deepseek"),
    Hosted("kimi", "kimi-k2.6", "kimi"),
    Hosted("groq", "moonshotai/kimi-k2-instruct", "groq"),
    Hosted("mistral", "mistral-large-2512", "mistral"),
    Hosted("grok", "grok-4.3", "grok"),
    Hosted("glm", "glm-5.3", None),
    Hosted("minimax", "MiniMax-M3", None, "anthropic-messages"),
    Hosted("upstage", "solar-pro3", "solar", sees=False),
    Hosted("clova", "HCX-005", "hyperclova"),
    Hosted("clova7", "HCX-007", "hyperclova", sees=False),
    Hosted("qwen", "qwen3-vl", None),
    Hosted("ollama", "qwen3-vl:8b", None, "ollama"),
]


def picture(size=(8, 8), kind="PNG", noise=False):
    drawn = PIL.Image.effect_noise(size, 64) if noise else PIL.Image.new("L", size, 128)
    file = io.BytesIO()
    drawn.save(file, kind)
    return Image(f"image/{kind.lower()}", base64.b64encode(file.getvalue()).decode())
