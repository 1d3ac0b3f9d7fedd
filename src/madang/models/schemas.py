"""Tools' JSON schemas, repaired so that every provider takes them. A tool still checks its own rules when called."""

from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from madang.core.codec import Json, dumps
from madang.core.errors import MadangError
from madang.models.profiles import SchemaSubset

_MAX_CHARS = 200_000
_ROOM_FOR_REFERENCES = 20_000
_MAX_DEPTH = 40
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_TYPE_NAMES = {
    "dict": "object",
    "list": "array",
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
}
# The keywords that hold no schema, and what each must be. Any other is left out.
_KEYWORDS: dict[str, Any] = {
    **dict.fromkeys(("description", "format", "pattern"), str),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), int | float),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), int),
    **dict.fromkeys(("enum", "examples"), list),
    **dict.fromkeys(("const", "default", "uniqueItems"), object),
}


class ToolSchemaError(MadangError):
    """A tool's schema is beyond repair."""


class _TooLargeError(Exception):
    pass


def repaired(schema: object) -> Json:
    """A plain object at the top, `items` in each array, and no references.

    A reference that is circular, leads nowhere or would make the schema too large gives way to its bare type.
    """
    if not isinstance(schema, dict):
        raise ToolSchemaError("Its schema is not a JSON object.")
    if (size := len(dumps(schema))) > _MAX_CHARS:
        raise ToolSchemaError(f"Its schema has over {_MAX_CHARS:,} characters.")
    for nesting in (12, 6, 4, 3, 2, 1, 0):
        with suppress(_TooLargeError):
            return _as_object(_Repair(schema, nesting, 4 * size + _ROOM_FOR_REFERENCES).of(schema, (), 0))
    raise ToolSchemaError("Its schema is too large.")


def _as_object(top: Json) -> Json:
    choices = [_as_object(one) for one in top.get("anyOf", ()) if "object" in types_of(one) or "anyOf" in one]
    if not choices and types_of(top) and "object" not in types_of(top):
        raise ToolSchemaError(f"Its schema describes the type {top['type']}, and arguments must be an object.")
    variants: dict[str, list[Json]] = {}
    for choice in choices:
        for name, part in choice["properties"].items():
            variants.setdefault(name, []).append(part)
    properties = {name: _either(parts) for name, parts in variants.items()} | top.get("properties", {})
    everywhere = set.intersection(*(set(choice.get("required", ())) for choice in choices)) if choices else set()
    required = [name for name in dict.fromkeys([*top.get("required", ()), *sorted(everywhere)]) if name in properties]
    kept = {key: value for key, value in top.items() if key not in ("anyOf", "enum", "const", "required")}
    return kept | {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _either(choices: list[Json]) -> Json:
    distinct = list({dumps(choice): choice for choice in choices}.values())
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}


def types_of(schema: Json) -> list[str]:
    given = schema.get("type")
    names = [name.lower() for name in (given if isinstance(given, list) else [given]) if isinstance(name, str)]
    return [name for name in dict.fromkeys(_TYPE_NAMES.get(name, name) for name in names) if name in _TYPES]


class _Repair:
    def __init__(self, root: Json, nesting: int, room: int) -> None:
        self._root = root
        self._nesting = nesting  # of references in references
        self._room = room

    def of(self, given: object, within: tuple[str, ...], depth: int) -> Json:
        given = {"type": given} if isinstance(given, str) else given if isinstance(given, dict) else {}
        schema = {key: value for key, value in given.items() if _is_valid(key, value)}
        self._room -= len(dumps(schema)) + sum(len(key) for key in given)
        if self._room < 0:
            raise _TooLargeError
        if types := types_of(given):
            schema["type"] = types if len(types) > 1 else types[0]
        if depth < _MAX_DEPTH:
            schema = self._with_parts(schema, given, within, depth + 1)
        if "array" in types_of(schema):
            schema.setdefault("items", {})
        if "properties" in schema:
            schema.setdefault("type", "object")
        return {key: schema[key] for key in (*given, *schema) if key in schema}

    def _with_parts(self, schema: Json, given: Json, within: tuple[str, ...], depth: int) -> Json:
        def each(parts: object) -> list[Json]:
            return [self.of(part, within, depth) for part in parts] if isinstance(parts, list) else []

        if isinstance(properties := given.get("properties"), dict):
            self._room -= sum(map(len, properties))
            schema["properties"] = {name: self.of(part, within, depth) for name, part in properties.items()}
        if isinstance(items := given.get("items"), dict | str):
            schema["items"] = self.of(items, within, depth)
        elif positions := each(given.get("prefixItems") or items):
            schema["items"] = _either(positions)
        if isinstance(others := given.get("additionalProperties"), dict | bool):
            schema["additionalProperties"] = others is not False and (self.of(others, within, depth) or True)
        if isinstance(required := given.get("required"), list) and required:
            self._room -= len(required)
            schema["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
        # An empty choice is what is left of `{"not": {}}`, or of a rule that only ties properties together.
        if choices := [one for one in each(given.get("anyOf") or given.get("oneOf")) if one.keys() - {"required"}]:
            schema = _either(choices) | schema
        for part in (*each(given.get("allOf")), self._referred(given.get("$ref"), within, depth)):
            _merge(schema, part)
        return schema

    def _referred(self, reference: object, within: tuple[str, ...], depth: int) -> Json:
        if not isinstance(reference, str) or not reference.startswith("#"):
            return {}
        target: Any = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return {}
        if isinstance(target, dict) and (reference in within or len(within) >= self._nesting):
            target = {"type": target.get("type", "object" if "properties" in target else None)}
        return self.of(target, (*within, reference), depth)


def _merge(schema: Json, part: Json) -> None:
    for key, value in part.items():
        if key == "properties":
            properties = schema.setdefault(key, {})
            for name, inner in value.items():
                properties[name] = inner | properties.get(name, {})
        elif key == "required":
            schema[key] = list(dict.fromkeys([*schema.get(key, ()), *value]))
        elif schema.get(key, {}) == {}:
            schema[key] = value


def _is_valid(key: str, value: object) -> bool:
    if key not in _KEYWORDS or (key == "enum" and not value):
        return False
    return _KEYWORDS[key] is object or (isinstance(value, _KEYWORDS[key]) and not isinstance(value, bool))


def within_subset(schema: Json, subset: SchemaSubset) -> Json:
    """A repaired schema, with only what one family of models takes."""
    fitted = {key: value for key, value in schema.items() if key not in subset.refused}
    if "const" in schema and "const" in subset.refused:
        fitted["enum"] = [schema["const"]]
    if "enum" in fitted and not subset.any_enum:
        if all(isinstance(value, str) for value in fitted["enum"]):
            fitted["type"] = "string"
        else:
            fitted["description"] = f"{fitted.get('description', '')} One of {dumps(fitted.pop('enum'))}.".lstrip()
    if not subset.type_lists:
        fitted = _with_one_type(fitted)
    if "properties" in fitted:
        fitted["properties"] = {name: within_subset(part, subset) for name, part in fitted["properties"].items()}
    if "required" in fitted:
        fitted["required"] = [name for name in fitted["required"] if name in fitted.get("properties", ())]
    if "anyOf" in fitted:
        fitted["anyOf"] = [within_subset(choice, subset) for choice in fitted["anyOf"]]
    for key in ("items", "additionalProperties"):
        if isinstance(fitted.get(key), dict):
            fitted[key] = within_subset(fitted[key], subset)
    return fitted


def _with_one_type(schema: Json) -> Json:
    types = [name for name in types_of(schema) if name != "null"]
    choices = [choice for choice in schema.get("anyOf", ()) if choice.get("type") != "null"]
    rest = {key: value for key, value in schema.items() if key not in ("type", "anyOf")}
    if len(types) > 1:
        owners = {"items": "array", "properties": "object", "required": "object"}
        choices = [{"type": name} | {key: rest[key] for key in rest if owners.get(key) == name} for name in types]
        rest = {key: value for key, value in rest.items() if key not in owners}
    elif types or not choices:
        return rest | {"type": types[0] if types else "string"} | ({"anyOf": choices} if choices else {})
    return rest | {"anyOf": choices} if len(choices) > 1 else _with_one_type(choices[0] | rest)
