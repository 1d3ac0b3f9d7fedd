"""Checks values against the schema, and words each fault by the key that the user wrote."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from madang.config.keys import KeyPath, value_at
from madang.config.report import ConfigReport

S = TypeVar("S", bound=BaseModel)

_ABSENT = object()
_KINDS = {
    "model": "an object in braces",
    "dict": "an object in braces",
    "tuple": "a list in brackets",
    "list": "a list in brackets",
    "string": "text",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
}


def validate(
    section: type[S], data: dict[str, Any], at: KeyPath, report: ConfigReport, unset: Mapping[KeyPath, str]
) -> S:
    """Raises ConfigError with these faults and any that the report has already."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        faults: dict[KeyPath, list[str]] = {}
        for fault in error.errors():
            faults.setdefault((*at, *_key_of(fault, data)), []).append(_wording(fault))
    for path, problems in faults.items():
        # Each member of a union complains; the one that got furthest in is the one that was meant.
        if not any(len(other) > len(path) and other[: len(path)] == path for other in faults):
            problem = " or ".join(dict.fromkeys(problems)).replace(" or must be ", " or ")
            report.errors.append(unset.get(path) or report.describe(path, problem.rstrip(".") + "."))
    report.raise_errors()
    raise AssertionError("a failed validation reports at least one fault")


def _key_of(fault: Mapping[str, Any], data: Any) -> KeyPath:
    """Pydantic's location without the names of union members."""
    path: KeyPath = ()
    for step in fault["loc"]:
        if value_at(data, (*path, step), _ABSENT) is not _ABSENT:
            path = (*path, step)
    return (*path, fault["loc"][-1]) if fault["type"] == "missing" else path


def _wording(fault: Mapping[str, Any]) -> str:
    kind, _, detail = fault["type"].partition("_")
    if kind == "missing":
        return "is required"
    if kind in _KINDS and detail in ("type", "parsing", "from_float"):
        return f"must be {_KINDS[kind]}"
    message: str = fault["msg"]
    if message.startswith("Input should"):
        return message.replace("Input should", "must").replace("'", '"')
    return f"is not valid: {message.removeprefix('Value error, ')}"
