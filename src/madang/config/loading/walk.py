"""One pass over the config beside its schema: references are resolved, and keys that Madang lacks are judged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from madang.config.keys import KeyPath
from madang.config.loading.references import ReferenceResolver, is_reference
from madang.config.openclaw.fail_closed import RESTRICTING, UnsupportedRestriction, closure_for
from madang.config.openclaw.vocabulary import (
    OPENCLAW_CHANNELS,
    OPENCLAW_KEYS,
    OPENCLAW_ROOT_KEYS,
    near_miss,
    suggestion,
)
from madang.config.report import ConfigReport
from madang.config.schema.shapes import ValueShape, annotation_of, fields_of, other_keys_of, shape_of

_NOTES = ("$schema", "meta", "wizard")  # written by tools, and without effect anywhere


@dataclass(slots=True)
class SchemaWalk:
    """Visits each key of a config beside its schema."""

    references: ReferenceResolver
    report: ConfigReport
    closures: list[UnsupportedRestriction] = field(default_factory=list)

    def resolve(self, value: Any, annotation: Any, path: KeyPath) -> Any:
        shape = shape_of(annotation)
        if isinstance(value, str) and "\0" in value:
            self.report.error(path, "holds a NUL character, which no path, name or command can. Remove it.")
        takes_text = shape.anything or str in shape.scalars
        if (takes_text and is_reference(value)) or (shape.secret and type(value) in (str, int)):
            secret = self.references.secret(value, path)
            return secret if shape.secret or shape.anything else secret or ""
        if isinstance(value, str):
            return _as_chosen(self.references.text(value, path), shape)
        if isinstance(value, list) and shape.items:
            return [self.resolve(item, shape.items, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict) and shape.sections:
            return self._section(value, max(shape.sections, key=lambda section: _fit(section, value)), path)
        if isinstance(value, dict) and shape.section_for:
            return {key: self._plugged(item, shape.section_for, (*path, key)) for key, item in value.items()}
        if isinstance(value, dict) and shape.values:
            return {key: self.resolve(item, shape.values, (*path, key)) for key, item in value.items()}
        return value

    def _section(self, table: dict[str, Any], section: type[BaseModel], path: KeyPath) -> dict[str, Any]:
        fields = fields_of(section)
        others = other_keys_of(section)
        resolved = dict(table)
        for key, value in table.items():
            if key in fields:
                resolved[key] = self.resolve(value, annotation_of(fields[key]), (*path, key))
            elif self._is_mistake((*path, key), list(fields)):
                del resolved[key]
            elif others:
                resolved[key] = self.resolve(value, others, (*path, key))
            elif path or key not in _NOTES:
                self._unsupported((*path, key), value, list(fields))
        return resolved

    def _plugged(self, value: Any, section_for: Callable[[str], type[BaseModel] | None], path: KeyPath) -> Any:
        name = str(path[-1])
        if section := section_for(name):
            return self.resolve(value, section, path)
        if (meant := near_miss(name, OPENCLAW_CHANNELS)) and name not in OPENCLAW_CHANNELS and section_for(meant):
            self.report.error(path, f'is not a key. Did you mean "{meant}"?')
        else:
            self.report.warn(path, "is not installed, and is ignored.")
        return value

    def _is_mistake(self, path: KeyPath, known: list[str]) -> bool:
        key = str(path[-1])
        if len(path) == 1:
            if key in OPENCLAW_ROOT_KEYS or key in _NOTES:
                return False
            self.report.error(path, f"is not a config section.{suggestion(key, [*known, *OPENCLAW_ROOT_KEYS])}")
        elif path[0] == "bindings" and "match" in path[:-1]:
            # Ignoring a condition would send the agent messages that were meant for another.
            self.report.error(path, f"is not something a binding can match.{suggestion(key, known)}")
        elif key not in OPENCLAW_KEYS and (meant := near_miss(key, known) or near_miss(key, RESTRICTING)):
            self.report.error(path, f'is not a key. Did you mean "{meant}"?')
        else:
            return False
        return True

    def _unsupported(self, path: KeyPath, value: Any, known: list[str]) -> None:
        if closure := closure_for(path, value, self.report):
            self.closures.append(closure)
            self.report.warnings.append(closure.reason)
        else:
            meant = near_miss(str(path[-1]), known)
            self.report.warn(path, "is not supported, and is ignored." + (f' Did you mean "{meant}"?' if meant else ""))


def _fit(section: type[BaseModel], table: dict[str, Any]) -> int:
    """How well one member of a union fits: by its tag if it has one, else by the keys it knows."""
    fields = fields_of(section)
    return sum(1 + 100 * (table[key] in shape_of(fields[key].annotation).choices) for key in table if key in fields)


def _as_chosen(text: str, shape: ValueShape) -> Any:
    """One of a fixed set of words may be written in any case, with stray spaces."""
    wanted = text.strip().lower()
    return next((choice for choice in shape.choices if isinstance(choice, str) and choice.lower() == wanted), text)
