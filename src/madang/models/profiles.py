"""What differs between families of models. A family is known by the model's name, whichever host serves it."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class SchemaSubset:
    """How much of JSON Schema a family takes, beyond the repairs that `schemas.py` makes for all."""

    type_lists: bool = True  # "type": ["string", "null"]
    any_enum: bool = True  # without, an `enum` holds only strings
    refused: frozenset[str] = frozenset()  # keywords


@dataclass(frozen=True, slots=True)
class Profile:
    """What one family of models needs and takes."""

    family: str
    names: str  # a pattern that is searched for in a model's id
    window: int = 128_000  # for a model that genai-prices does not list
    reply: int = 8192  # the longest that is asked for, thinking included
    quirks: frozenset[str] = frozenset()  # `history.py` and the wires act on these
    schema: SchemaSubset = SchemaSubset()
    reserved: int = 0  # the part of a listed window that no prompt may use

    def usable(self, listed_window: int) -> int:
        return max(listed_window - self.reserved, listed_window // 2)


_GEMINI_SCHEMA = SchemaSubset(
    type_lists=False,
    any_enum=False,
    refused=frozenset(
        {"$schema", "$id", "additionalProperties", "patternProperties", "propertyNames", "const", "examples"}
        | {"discriminator", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"}
    ),
)

_CLAUDE = Profile("claude", r"claude-", 200_000, 32_000)
_DEEPSEEK = Profile("deepseek", r"deepseek", quirks=frozenset({"reasoning_content"}))
_KIMI = Profile("kimi", r"kimi|moonshot", quirks=frozenset({"reasoning_content", "numbered_ids"}))
_SOLAR = Profile("solar", r"\bsolar-", 65_536, 16_000)
_HYPERCLOVA = Profile("hyperclova", r"\bhcx-", reply=4096)
_TEXT_ONLY = frozenset({"no_images"})

# The first that matches holds. Figures are from genai-prices, LiteLLM's model table and CLOVA Studio's.
PROFILES = (
    replace(_CLAUDE, names=r"claude-3", reply=4096),
    replace(_CLAUDE, names=r"claude-[a-z]+-4[-.]6", quirks=frozenset({"adaptive_thinking", "no_xhigh"})),
    replace(_CLAUDE, names=r"claude-(mythos|[a-z]+-([5-9]|4[-.][7-9]))", quirks=frozenset({"adaptive_thinking"})),
    _CLAUDE,
    Profile("gpt", r"gpt-[5-9](?!.*chat)", 272_000, 32_000, reserved=128_000),
    Profile("gemini", r"gemini-", 1_000_000, 32_000, frozenset({"signed_calls"}), _GEMINI_SCHEMA),
    replace(_DEEPSEEK, names=r"deepseek-(v[4-9]|flash|pro)", window=1_000_000, reply=32_000),
    replace(_DEEPSEEK, names=r"deepseek-reasoner", reply=32_000),
    _DEEPSEEK,
    replace(_KIMI, names=r"kimi-(k2[.p-]([5-9]\b|thinking)|k[3-9])", window=262_144, reply=32_000),
    _KIMI,
    Profile("mistral", r"(mi[sx]|magis|minis|codes|devs|pix|vox)tral", quirks=frozenset({"short_ids", "acknowledge"})),
    Profile("grok", r"grok-([4-9]|code|build|latest)", 256_000, 32_000, frozenset({"no_gif"})),
    Profile("grok", r"grok-", quirks=frozenset({"no_gif"})),
    Profile("glm", r"glm-?(4[.p][5-9]|[5-9])", reply=32_000),
    Profile("minimax", r"minimax", 200_000),
    replace(_SOLAR, names=r"\bsolar-pro-?3", window=131_072, quirks=_TEXT_ONLY),
    replace(_SOLAR, names=r"\bsolar-pro-?2", quirks=_TEXT_ONLY),
    replace(_SOLAR, names=r"\bsolar-(1-)?mini\b", window=32_768, reply=4096, quirks=_TEXT_ONLY),
    _SOLAR,
    # It thinks by default, and cannot both think and call tools.
    replace(_HYPERCLOVA, names="hcx-007", reply=32_000, quirks=_TEXT_ONLY | {"max_completion_tokens", "effort_none"}),
    replace(_HYPERCLOVA, names="hcx-dash-002", window=32_000, quirks=_TEXT_ONLY),
    replace(_HYPERCLOVA, names="hcx-003", window=8192, quirks=_TEXT_ONLY),
    _HYPERCLOVA,
    Profile("generic", ""),
)


@lru_cache(256)
def profile_of(model_id: str) -> Profile:
    return next(profile for profile in PROFILES if re.search(profile.names, model_id, re.I))
