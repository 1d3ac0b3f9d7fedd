"""Turns another service's request into messages, by the first mapping that fits."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from madang.config.schema.hooks import Handling, HookMapping, Hooks
from madang.config.snapshot import Config
from madang.core.codec import Json, dumps
from madang.core.errors import MadangError
from madang.formats.templates import render, steps_of, value_at
from madang.hooks.handlers import HandlerError, call_handler
from madang.system.children import allowlisted

MAX_ITEMS = 200
_TRANSFORM_MAY_SET = {"action", "name", "wakeMode", "sessionKey", "sessionMode", "idempotencyKey"}
_TRANSFORM_MAY_SET |= {field.alias or name for name, field in Handling.model_fields.items()}


@dataclass(frozen=True, slots=True)
class WebhookCall:
    """A request as templates and transforms see it. It holds no credential of ours."""

    path: str
    payload: Any
    headers: Mapping[str, str]
    query: Mapping[str, str]
    now: str

    def look_up(self, path: str) -> Any:
        head, _, rest = path.partition(".")
        if head == "headers" and rest:
            return self.headers.get(rest.lower())
        if head == "query" and rest:
            return self.query.get(rest)
        if path in ("path", "now"):
            return getattr(self, path)
        return value_at({"payload": self.payload} if steps_of(path)[:1] == ["payload"] else self.payload, path)


@dataclass(frozen=True, slots=True)
class Mapped:
    """The message that a mapping made of a request."""

    settings: HookMapping  # with its templates filled in
    text: str
    session_from_request: bool


def mapping_for(hooks: Hooks, call: WebhookCall) -> HookMapping | None:
    for mapping in (*hooks.mappings, *([_gog(hooks)] if "gmail" in hooks.presets else [])):
        path = mapping.match.path
        source = mapping.match.source
        if (path is None or path.strip("/") == call.path) and source in (None, value_at(call.payload, "source")):
            return mapping
    return None


def _gog(hooks: Hooks) -> HookMapping:
    lines = ("From: {{messages[0].from}}", "Subject: {{messages[0].subject}}", "{{messages[0].snippet}}")
    return HookMapping.model_validate(
        {
            **hooks.gmail.model_dump(by_alias=True, include=set(Handling.model_fields)),
            "id": "gmail",
            "match": {"path": "gmail"},
            "forEach": "messages",
            "idempotencyKey": "{{messages[0].id}}",
            "messageTemplate": "\n".join(("A mail has arrived.", *lines, "", "{{messages[0].body}}")),
        }
    )


def items_of(mapping: HookMapping, call: WebhookCall) -> list[WebhookCall]:
    if not mapping.for_each:
        return [call]
    path = mapping.for_each.removeprefix("payload.")
    items = value_at(call.payload, path)
    if not isinstance(items, list):
        raise MadangError(f"The body has no list at `{path}`, which the mapping's forEach names.")
    if len(items) > MAX_ITEMS:
        raise MadangError(f"`{path}` has {len(items)} items, and none was accepted. Send at most {MAX_ITEMS} at once.")
    return [replace(call, payload=_with(call.payload, steps_of(path), [item])) for item in items]


def _with(root: Any, steps: list[str | int], value: Any) -> Any:
    if not steps:
        return value
    copy = root.copy()
    copy[steps[0]] = _with(root[steps[0]], steps[1:], value)
    return copy


async def apply(config: Config, mapping: HookMapping, call: WebhookCall) -> Mapped | None:
    """For one item of a request. None if there is nothing to do."""

    def filled(template: str | None) -> str | None:
        return render(template, call.look_up) if template else None

    texts = (mapping.message_template, mapping.text_template)
    template = next(filter(None, reversed(texts) if mapping.action == "wake" else texts), None)
    text = filled(template) if template else dumps(call.payload)
    changes: Json = {"sessionKey": filled(mapping.session_key), "idempotencyKey": filled(mapping.idempotency_key)}
    if mapping.transform:
        if (given := await _transformed(config, mapping, call)) is None:
            return None
        text = given.get("message", given.get("text", text))
        changes |= {key: value for key, value in given.items() if key in _TRANSFORM_MAY_SET}
    try:
        settings = HookMapping.model_validate(mapping.model_dump(by_alias=True) | changes)
    except ValidationError as error:
        fault = error.errors()[0]
        raise HandlerError(f"The transform's `{fault['loc'][0]}` is not valid: {fault['msg']}.") from None
    if not isinstance(text, str):
        raise HandlerError("The transform's `message` must be text.")
    if not text.strip():
        raise MadangError("The mapping's template came out empty: the body lacks the fields that it names.")
    return Mapped(settings, text, settings.session_key != mapping.session_key)


async def _transformed(config: Config, mapping: HookMapping, call: WebhookCall) -> Json | None:
    assert mapping.transform
    file = config.path(config.hooks.transforms_dir) / mapping.transform.module
    if not await asyncio.to_thread(file.is_file):
        raise HandlerError(f"The transform {file.name} is not in hooks.transformsDir.")
    event = {"payload": call.payload, "headers": dict(call.headers), "query": dict(call.query), "path": call.path}
    seconds = config.hooks.internal.timeout_seconds
    answer = await call_handler(file, mapping.transform.export or "transform", event, allowlisted(config.env), seconds)
    if answer.result is not None and not isinstance(answer.result, dict):
        raise HandlerError(f"The transform {file.name} must return an object, or null to skip the request.")
    return answer.result
