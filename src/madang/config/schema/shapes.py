"""What the schema's type annotations say a value may be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo


@dataclass(slots=True)
class ValueShape:
    """An annotation with its unions and wrappers undone."""

    sections: list[type[BaseModel]] = field(default_factory=list)
    values: Any = None  # the annotation of a map's values
    items: Any = None  # the annotation of a list's items
    choices: list[Any] = field(default_factory=list)
    scalars: list[Any] = field(default_factory=list)
    section_for: Callable[[str], type[BaseModel] | None] | None = None  # for a map whose key picks its value's schema
    secret: bool = False
    anything: bool = False


def shape_of(annotation: Any, shape: ValueShape | None = None) -> ValueShape:
    shape = shape or ValueShape()
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin is Annotated:
        shape.secret |= "secret" in arguments[1:]
        pickers: list[Any] = [mark for mark in arguments[1:] if callable(mark)]
        shape.section_for = pickers[0] if pickers else shape.section_for
        shape_of(arguments[0], shape)
    elif origin in (Union, UnionType):
        for argument in arguments:
            shape_of(argument, shape)
    elif origin is Literal:
        shape.choices += arguments
    elif origin is Any or origin is object or not isinstance(origin, type):
        shape.anything = True
        shape.values = Any
        shape.items = Any
    elif issubclass(origin, BaseModel):
        shape.sections.append(origin)
    elif issubclass(origin, Mapping):
        shape.values = arguments[1] if arguments else Any
    elif issubclass(origin, list | tuple | set | frozenset):
        shape.items = arguments[0] if arguments else Any
    else:
        shape.scalars.append(origin)
    return shape


@cache
def fields_of(section: type[BaseModel]) -> dict[str, FieldInfo]:
    """A section's fields, by their keys in the file."""
    if not getattr(section, "__pydantic_fields_complete__", True):
        section.model_rebuild()
    fields = {}
    for name, info in section.model_fields.items():
        alias = info.validation_alias or info.alias or to_camel(name)
        for key in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            fields[str(key)] = info
    return fields


def annotation_of(info: FieldInfo) -> Any:
    marks = [mark for mark in info.metadata if mark == "secret" or callable(mark)]
    return Annotated[info.annotation, *marks] if marks else info.annotation


def other_keys_of(section: type[BaseModel]) -> Any:
    """The annotation of the keys that a section takes beside its fields; None if it takes none."""
    if section.model_config.get("extra") != "allow":
        return None
    declared = (getattr(base, "__annotations__", {}).get("__pydantic_extra__") for base in section.__mro__)
    return shape_of(next(filter(None, declared), Any)).values or Any
