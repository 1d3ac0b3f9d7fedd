"""Weaker models quote their numbers and lists. A value is converted only where the schema refuses it as it is."""

import json
from typing import Any

from madang.core.codec import Json
from madang.models.draft import json_object
from madang.models.schemas import types_of

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def fitted_arguments(arguments: Json, schema: Json) -> Json:
    """For a repaired schema. What cannot be fitted stays, for the tool to refuse in its own words."""
    fitted: Json = _fitted(arguments, [schema])
    return fitted


def _fitted(value: Any, schemas: list[Json]) -> Any:
    choices = [choice for schema in schemas for choice in _choices(schema)]
    if not choices or not all(map(_types, choices)):  # anything goes
        return value
    allowed = {name for choice in choices for name in _types(choice)}
    allowed |= {"integer"} if "number" in allowed else set()
    if _type_of(value) not in allowed:
        value = next((other for other in _readings(value) if _type_of(other) in allowed), value)
    if isinstance(value, list):
        items = [choice.get("items", {}) for choice in choices if "array" in _types(choice)]
        return [_fitted(item, items) for item in value]
    if isinstance(value, dict):
        return {name: _fitted(item, _schemas_of(name, choices)) for name, item in value.items()}
    return value


def _choices(schema: Json) -> list[Json]:
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    if "anyOf" not in schema or "properties" in schema:
        return [rest, *schema.get("anyOf", ())]
    return [inner for choice in schema["anyOf"] for inner in _choices(rest | choice)]


def _types(schema: Json) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return types_of(schema) or [_type_of(value) for value in values]


def _schemas_of(name: str, choices: list[Json]) -> list[Json]:
    found = (choice.get("properties", {}).get(name, choice.get("additionalProperties")) for choice in choices)
    return [schema for schema in found if isinstance(schema, dict)]


def _type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


def _readings(value: object) -> list[object]:
    """What else the value could stand for."""
    if isinstance(value, str):
        text = _PYTHON_WORDS.get(value.strip(), value)
        read = list((json_object(f'{{"value":{text}}}') or {}).values())
        return [*read, *(_readings(read[0]) if isinstance(read[0], float) else ())] if len(read) == 1 else []
    if isinstance(value, float) and value.is_integer():
        return [int(value), json.dumps(value)]
    return [json.dumps(value)] if isinstance(value, int | float) else []
