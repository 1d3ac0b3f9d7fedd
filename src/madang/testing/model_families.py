"""What each provider refuses beyond its wire's standard, for `FakeModelServer(family=...)`.

Each rule names its source, and keeps the provider's own words where a report quotes them.
"""

import base64
import io
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from madang.core.codec import Json
from madang.testing.model_requests import RecordedRequest
from madang.testing.model_rules import signature

_COMBINERS = ("oneOf", "anyOf", "allOf")
_NOT_IN_GEMINI = ("$schema", "$ref", "$defs", "const", "exclusiveMinimum", "exclusiveMaximum", "propertyNames")
_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


def family_fault(request: RecordedRequest) -> str | None:
    rules = FAMILIES[request.family] if request.family else ()
    return next((fault for rule in rules for fault in rule(request)), None)


def _tools(request: RecordedRequest) -> Iterator[tuple[int, str, Json]]:
    for index, entry in enumerate(request.body.get("tools") or ()):
        tool = entry.get("function", entry)
        yield index, tool["name"], tool.get("parameters") or tool.get("input_schema") or {}


def _subschemas(schema: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions"):
            for name, child in value.items():
                yield from _subschemas(child, (*path, keyword, name))
        elif keyword in _COMBINERS:
            for index, child in enumerate(value):
                yield from _subschemas(child, (*path, keyword, str(index)))
        elif keyword in ("items", "additionalProperties"):
            yield from _subschemas(value, (*path, keyword))


def _lacks_items(schema: Json) -> bool:
    return "array" in schema.get("type", ()) and "items" not in schema


def _replies(request: RecordedRequest) -> list[tuple[int, Json]]:
    return [(index, m) for index, m in enumerate(request.body["messages"]) if m["role"] == "assistant"]


def _calls(request: RecordedRequest) -> list[Json]:
    return [call for _, reply in _replies(request) for call in reply.get("tool_calls") or ()]


def _reply_limit(request: RecordedRequest) -> int:
    return int(request.body.get("max_tokens") or request.body.get("max_completion_tokens") or 0)


def _anthropic_schemas(request: RecordedRequest) -> Iterator[str]:
    """anthropics/claude-code #4886."""
    for index, _, schema in _tools(request):
        if schema.keys() & _COMBINERS:
            where = f"tools.{index}.custom.input_schema"
            yield f"{where}: input_schema does not support oneOf, allOf, or anyOf at the top level"


def _anthropic_images(request: RecordedRequest) -> Iterator[str]:
    """Anthropic's vision guide. Its 32 MB for a request is the server's own limit."""
    from PIL import Image

    many = len(request.images) > 20
    if len(request.images) > 100:
        yield "messages: too many images: a request may hold at most 100"
    for data in request.images:
        if len(data) > 5 * 2**20:
            yield f"messages: image exceeds 5 MB maximum: {len(data)} bytes > 5242880 bytes"
        try:
            side = max(Image.open(io.BytesIO(base64.b64decode(data))).size)
        except (OSError, ValueError):
            yield "Could not process image"
            return
        if side > (2000 if many else 8000):
            limit = " for many-image requests: 2000" if many else ": 8000"
            yield f"messages: At least one of the image dimensions exceed max allowed size{limit} pixels"


def _openai_schemas(request: RecordedRequest) -> Iterator[str]:
    """digitalocean-labs/mcp-digitalocean #265."""
    for _, name, schema in _tools(request):
        if schema.keys() & {*_COMBINERS, "enum", "not"}:
            rule = "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
            yield f"Invalid schema for function '{name}': {rule}."
        for path, part in _subschemas(schema):
            if _lacks_items(part):
                yield f"Invalid schema for function '{name}': In context={path}, array schema missing items."


def _gemini_schemas(request: RecordedRequest) -> Iterator[str]:
    """NousResearch/hermes-agent #77617, and the `Schema` type of Gemini's API reference."""
    for index, _, schema in _tools(request):
        for path, part in _subschemas(schema):
            where = ".".join((f"tools[0].function_declarations[{index}].parameters", *path))
            if _lacks_items(part):
                yield f"* GenerateContentRequest.{where}.items: missing field."
            for keyword in part.keys() & _NOT_IN_GEMINI:
                yield f"Invalid JSON payload received. Unknown name \"{keyword}\" at '{where}': Cannot find field."
            if isinstance(part.get("type"), list):
                yield f"Unknown name \"type\" at '{where}': Proto field is not repeating, cannot start list."
            if not all(isinstance(value, str) for value in part.get("enum", ())):
                yield f"Invalid value at '{where}.enum' (TYPE_STRING)"


def _signatures(request: RecordedRequest) -> Iterator[str]:
    """Google's page on thought signatures: the first call of each step since the user last spoke needs one.

    OpenRouter carries it in `reasoning_details` (massgen/MassGen #624).
    """
    spoke = max(index for index, message in enumerate(request.body["messages"]) if message["role"] == "user")
    for index, reply in _replies(request):
        for call in (reply.get("tool_calls") or ())[:1]:
            name = call["function"]["name"]
            if request.family == "openrouter-gemini":
                details = reply.get("reasoning_details", ())
                given = next((detail.get("data") for detail in details if detail.get("id") == call["id"]), None)
            else:
                given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            if given and given not in (signature(request.model, name), *_PLACEHOLDERS):
                yield "Corrupted thought signature."
            if not given and index > spoke:
                yield (
                    "Function call is missing a thought_signature in functionCall parts. This is required for tools to"
                    f" work correctly. Additional data, function call `default_api:{name}` , position {index}."
                )


def _deepseek(request: RecordedRequest) -> Iterator[str]:
    """DeepSeek's guide to thinking mode, and openclaw/openclaw #73417: with tools, plain replies need it too."""
    if request.tools and any("reasoning_content" not in reply for _, reply in _replies(request)):
        yield "The `reasoning_content` in the thinking mode must be passed back to the API."


def _kimi(request: RecordedRequest) -> Iterator[str]:
    """LiteLLM's Moonshot adapter: an empty field counts as missing, and one space is the least that is taken."""
    for index, reply in _replies(request):
        if reply.get("tool_calls") and not reply.get("reasoning_content"):
            where = f"assistant tool call message at index {index}"
            yield f"thinking is enabled but reasoning_content is missing in {where}"


def _mistral(request: RecordedRequest) -> Iterator[str]:
    """The request validator of mistral-common, and its #169."""
    roles = [message["role"] for message in request.body["messages"]]
    if ("tool", "user") in pairwise(roles):
        yield "Unexpected role 'user' after role 'tool'"
    for call in _calls(request):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
            yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."


def _standard_fields_only(request: RecordedRequest) -> Iterator[str]:
    """Groq's words, from NousResearch/hermes-agent #11089. Mistral's message types forbid other fields too."""
    for index, reply in _replies(request):
        for name in reply.keys() & {"reasoning_content", "reasoning_details"}:
            yield f"'messages.{index}' : property '{name}' is unsupported"


def _grok(request: RecordedRequest) -> Iterator[str]:
    """As quoted in pydantic-ai's Grok profile."""
    if any(base64.b64decode(data).startswith(b"GIF8") for data in request.images):
        yield "Downloaded response does not contain a valid JPG, PNG, WebP, or ICO image"


def _solar(request: RecordedRequest) -> Iterator[str]:
    """OpenRouter's page for Solar Pro 3 lists text as its only input. The words are ours."""
    if request.images:
        yield "Invalid request: content must be text"


def _hyperclova(request: RecordedRequest) -> Iterator[str]:
    """CLOVA Studio's table of models, and its pages on function calling and thinking. The words are ours.

    Its troubleshooting guide says that HCX-007 fails with tools. That the effort `none` is the cure is inferred.
    """
    thinks = request.model == "HCX-007"
    if not (1024 if request.tools else 0) <= _reply_limit(request) <= (32_768 if thinks else 4096):
        yield "Invalid parameter: maxTokens"
    if thinks and "max_tokens" in request.body:
        yield "Invalid parameter: maxTokens"
    if thinks and request.tools and request.body.get("reasoning_effort") != "none":
        yield "Invalid parameter: tools"
    if request.images and request.model != "HCX-005":
        yield "Invalid parameter: messages"


FAMILIES: dict[str, tuple[Callable[[RecordedRequest], Iterator[str]], ...]] = {
    "anthropic": (_anthropic_schemas, _anthropic_images),
    "openai": (_openai_schemas,),
    "gemini": (_gemini_schemas, _signatures),
    "openrouter-gemini": (_gemini_schemas, _signatures),
    "deepseek": (_deepseek,),
    "kimi": (_kimi,),
    "mistral": (_mistral, _standard_fields_only),
    "groq": (_standard_fields_only,),
    "grok": (_grok,),
    "solar": (_solar,),
    "hyperclova": (_hyperclova,),
}
