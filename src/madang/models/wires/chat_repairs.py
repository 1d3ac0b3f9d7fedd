"""What some families demand of a Chat Completions history, beyond the standard. Each repair has its quirk."""

from collections.abc import Iterator

from madang.core.codec import Json

_NO_REASONING = " "  # Kimi takes an empty string for a missing field
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call that Gemini did not make


def repaired(messages: list[Json], quirks: frozenset[str]) -> list[Json]:
    """A message's repair depends on nothing that comes later, so a provider's cache of the prefix stays valid."""
    if "acknowledge" in quirks:
        messages = list(_acknowledged(messages))
    if "numbered_ids" in quirks:
        _number_calls(messages)
    for message in messages:
        if message["role"] != "assistant":
            continue
        if "no_extra_fields" in quirks:
            message.pop("reasoning_content", None)
            continue
        if "reasoning_content" in quirks:
            message["reasoning_content"] = message.get("reasoning_content") or _NO_REASONING
        if "signed_calls" in quirks and "tool_calls" in message:
            _sign(message, openrouter="openrouter" in quirks)
    return messages


def _acknowledged(messages: list[Json]) -> Iterator[Json]:
    """Mistral refuses a user's message directly after a tool's."""
    previous = None
    for message in messages:
        if (previous, message["role"]) == ("tool", "user"):
            yield {"role": "assistant", "content": "OK"}
        previous = message["role"]
        yield message


def _number_calls(messages: list[Json]) -> None:
    """Kimi reads a call's tool from its id, and stops calling tools after ids of any other form than its own."""
    numbered: dict[str, str] = {}
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["id"] = numbered.setdefault(call["id"], f"functions.{call['function']['name']}:{len(numbered)}")
        if message["role"] == "tool":
            message["tool_call_id"] = numbered[message["tool_call_id"]]


def _sign(message: Json, *, openrouter: bool) -> None:
    """Gemini wants a signature on the first call of each step."""
    first = message["tool_calls"][0]
    if any(detail.get("type") == "reasoning.encrypted" for detail in message.get("reasoning_details", ())):
        return
    if openrouter:
        detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "data": _NO_SIGNATURE}
        message.setdefault("reasoning_details", []).append({**detail, "id": first["id"], "index": 0})
    else:
        first.setdefault("extra_content", {"google": {"thought_signature": _NO_SIGNATURE}})
