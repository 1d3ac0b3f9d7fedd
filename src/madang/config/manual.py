"""The schema as a JSON Schema and as the reference page."""

import ast
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from madang.config.schema.channels import PLUGIN_GROUP, channel_model
from madang.config.schema.root import RootSettings
from madang.config.schema.shapes import ValueShape, annotation_of, fields_of, shape_of
from madang.system import plugins

_INTRO = """# Config reference

Every key that Madang reads. [config.md](config.md) explains the file itself. A *secret* is text, `${VAR}` or a secret
reference. This page is generated: `madang config schema --markdown > docs/config-reference.md`.
"""
_Explained = dict[tuple[type, str], str]  # where each field was first listed
_TYPES = {str: "text", bool: "boolean", int: "integer", float: "number"}


class _WithMeanings(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        section: type[BaseModel] = schema["cls"]
        for key, info in fields_of(section).items():
            if key in described.get("properties", {}) and (meaning := _meaning(section, info)):
                described["properties"][key]["description"] = meaning
        return described


def json_schema() -> dict[str, Any]:
    schema = RootSettings.model_json_schema(schema_generator=_WithMeanings)
    channels = {}
    for name, section in _channels():
        channels[name] = section.model_json_schema(
            ref_template=f"#/$defs/{name}.{{model}}", schema_generator=_WithMeanings
        )
        schema["$defs"] |= {f"{name}.{title}": part for title, part in channels[name].pop("$defs", {}).items()}
    schema["properties"]["channels"]["properties"] = channels
    return schema | {"title": "Madang config"}


def markdown() -> str:
    page = [_INTRO]
    explained: _Explained = {}
    for key, info in sorted(fields_of(RootSettings).items()):
        rows = _rows(key, RootSettings, info, explained)
        page += [f"## {key}\n", "| Key | Type | Default | Meaning |", "|---|---|---|---|", *rows, ""]
    return "\n".join(page)


def _channels() -> Iterator[tuple[str, type[BaseModel]]]:
    for name in ["defaults", *plugins.registered(PLUGIN_GROUP)]:
        if section := channel_model(name):
            yield name, section


def _rows(key: str, section: type[BaseModel], info: FieldInfo, explained: _Explained) -> Iterator[str]:
    shape = shape_of(annotation_of(info))
    if (meaning := _meaning(section, info)) or not shape.sections or shape.scalars:
        yield _row(key, _type(shape), _default(info), meaning)
    yield from _inside(key, shape, explained)


def _inside(key: str, shape: ValueShape, explained: _Explained) -> Iterator[str]:
    if shape.section_for:
        for name, section in _channels():
            yield from _section(f"{key}.{name}", section, explained)
    elif not shape.anything:
        for section in shape.sections:
            yield from _section(key, section, explained)
        for suffix, inner in ((".<name>", shape.values), ("[]", shape.items)):
            if inner:
                yield from _inside(key + suffix, shape_of(inner), explained)


def _section(key: str, section: type[BaseModel], explained: _Explained) -> Iterator[str]:
    """A key that several sections share is explained once; the others point to it."""
    shared: dict[str, list[str]] = {}
    own = []
    for name, info in fields_of(section).items():
        first = explained.setdefault(_declaration(section, info), key)
        if first == key:
            own.append((name, info))
        else:
            shared.setdefault(first, []).append(f"`{name}`")
    if shared:
        whole = not own and len(shared) == 1
        notes = (f"{'The same keys' if whole else ', '.join(names)} as in `{at}`." for at, names in shared.items())
        yield _row(f"{key}.*", "", "", " ".join(notes))
    for name, info in own:
        yield from _rows(f"{key}.{name}", section, info, explained)


def _declaration(section: type[BaseModel], info: FieldInfo) -> tuple[type, str]:
    """The class that declares the field, and the field's name there."""
    name = next(name for name, field in section.model_fields.items() if field is info)
    return next((base for base in section.__mro__ if name in inspect.get_annotations(base)), section), name


def _meaning(section: type[BaseModel], info: FieldInfo) -> str:
    owner, name = _declaration(section, info)
    return info.description or _docstrings(owner).get(name, "")


@cache
def _docstrings(owner: type) -> dict[str, str]:
    # Pydantic can read these itself, but does so at import, which more than doubles the cost of the schema at start.
    found = {}
    with suppress(OSError, TypeError, SyntaxError):  # a class made at run time has no source
        for pair in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(owner)).body[0])):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def _type(shape: ValueShape) -> str:
    if shape.anything:
        return "any"
    kinds = [f"`{choice if isinstance(choice, str) else json.dumps(choice)}`" for choice in shape.choices]
    scalars = (_TYPES.get(scalar, "text") for scalar in shape.scalars if scalar is not type(None))
    kinds += ["secret"] if shape.secret else scalars
    kinds += ["object"] if shape.sections or shape.section_for else []
    kinds += [f"map of {_type(shape_of(shape.values))}"] if shape.values and not shape.section_for else []
    kinds += [f"list of {_type(shape_of(shape.items))}"] if shape.items else []
    return ", ".join(dict.fromkeys(kinds))


def _default(info: FieldInfo) -> str:
    if info.is_required():
        return "required"
    if info.default_factory or info.default in (None, ()) or isinstance(info.default, BaseModel):
        return ""
    return f"`{json.dumps(info.default, ensure_ascii=False, default=str)}`"


def _row(key: str, *cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in (f"`{key}`", *cells)) + " |"
