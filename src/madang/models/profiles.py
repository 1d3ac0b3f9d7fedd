"""What differs between families of models. A family is known by the model's name, whichever host serves it."""

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class SchemaSubset:
    """How much of JSON Schema a family takes. For all, the top is a plain object and each array has `items`."""

    refs: bool = True  # without, each `$ref` is written out in place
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
    quirks: frozenset[str] = frozenset()  # see `quirks.py`
    schema: SchemaSubset = SchemaSubset()


_INLINED = SchemaSubset(refs=False)
_GEMINI_SCHEMA = SchemaSubset(
    refs=False,
    type_lists=False,
    any_enum=False,
    refused=frozenset(
        {"$schema", "$id", "additionalProperties", "patternProperties", "propertyNames", "const", "examples"}
        | {"discriminator", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"}
    ),
)

GENERIC = Profile("generic", "")
# The first that matches holds.
PROFILES = (
    Profile("claude", r"claude-3", 200_000, 4096),
    Profile("claude", r"claude-", 200_000, 32_000),
    Profile("gpt", r"gpt-[5-9](?!.*chat)", 272_000, 32_000),
    Profile("gemini", r"gemini-", 1_000_000, 32_000, schema=_GEMINI_SCHEMA),
    Profile("deepseek", r"deepseek"),
    Profile("kimi", r"kimi|moonshot"),
    Profile("mistral", r"(mi[sx]|magis|minis|codes|devs|pix|vox)tral"),
    Profile("grok", r"grok"),
    Profile("qwen", r"qwen|qwq", schema=_INLINED),
    Profile("llama", r"llama", schema=_INLINED),
    GENERIC,
)


@lru_cache(256)
def profile_of(model_id: str) -> Profile:
    return next(profile for profile in PROFILES if re.search(profile.names, model_id, re.I))
