"""YAML within limits, with each scalar as it was typed: `no`, `1.10` and `08:30` are not False, 1.1 and 510."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from madang.core.codec import storable

MAX_DEPTH = 32
_MAX_VALUES = 10_000
_MAX_ALIASES = 8  # aliases of aliases multiply
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"


class YamlError(Exception):
    def __init__(self, problem: str, text: str, offset: int) -> None:
        super().__init__(problem)
        self.text, self.offset = text, offset
        self.line = text.count("\n", 0, offset) + 1


class YamlLimitError(YamlError):
    """The text would be too costly to build."""


def read_yaml(text: str, *, strict: bool = False) -> Any:
    """`strict` refuses what would silently drop or multiply a part of the text: a repeated key, and an alias.

    It also reads a key's bare `null` as nothing, as a program that wrote the file meant it.
    """
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    reader = YAML(typ="base", pure=True)
    reader.Scanner = _shallow_scanner()
    builder = _Builder(text, reader.parse(text), strict)
    try:
        return builder.document()
    except MarkedYAMLError as error:
        raise YamlError(error.problem, text, error.problem_mark.index) from None
    except ReaderError as error:
        raise YamlError(f"the character U+{error.character:04X} is not allowed", text, error.position) from None
    except (ValueError, OverflowError, AssertionError):  # how the library meets `"\UFFFFFFFF"` and `%YAML 1.7`
        raise YamlError("an escape or a directive is out of range", text, builder.offset) from None


@cache
def _shallow_scanner() -> Any:
    """The scanner reads ahead of the events, and a line of open brackets would cost it half a second."""
    from ruamel.yaml.scanner import Scanner

    class ShallowScanner(Scanner):
        def fetch_more_tokens(self) -> Any:
            if self.flow_level > MAX_DEPTH:
                raise YamlLimitError(_TOO_DEEP, self.reader.buffer, self.reader.index)
            return super().fetch_more_tokens()

    return ShallowScanner


class _Builder:
    """Builds values from the parser's events, so that a limit stops the parser at once."""

    def __init__(self, text: str, events: Iterator[Any], strict: bool) -> None:
        self.offset = 0
        self._text, self._events, self._strict = text, events, strict
        self._anchors: dict[str, Any] = {}
        self._values = self._aliases = 0

    def document(self) -> Any:
        value = None
        for kind, _ in self._until("StreamEndEvent"):
            if kind == "DocumentStartEvent":
                if value is not None:
                    raise self._error("a second document starts here")
                [value] = (self._value(*event, depth=1) for event in self._until("DocumentEndEvent"))
        return value

    def _until(self, end: str) -> Iterator[tuple[str, Any]]:
        while (kind := type(event := next(self._events)).__name__) != end:
            self.offset = event.start_mark.index
            yield kind, event

    def _value(self, kind: str, event: Any, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._error(_TOO_DEEP, YamlLimitError)
        if self._values > _MAX_VALUES:
            raise self._error(f"there are more than {_MAX_VALUES:,} keys and values", YamlLimitError)
        value: Any
        match kind:
            case "AliasEvent":
                return self._alias(event.anchor)
            case "SequenceStartEvent":
                value = [self._value(*item, depth + 1) for item in self._until("SequenceEndEvent")]
            case "MappingStartEvent":
                value = self._mapping(depth + 1)
            case _:
                value = storable(event.value)  # JSON escapes an emoji as two halves, which YAML leaves apart
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        events = self._until("MappingEndEvent")
        for event in events:
            if not isinstance(key := self._value(*event, depth), str):
                raise self._error("text that starts with {{ needs quotes")
            if not key and event[0] == "ScalarEvent" and not event[1].style:
                raise self._error("a colon has no key before it")
            if self._strict and key in mapping:
                raise self._error(f"`{key}` is there twice; each item of a list starts with a dash")
            kind, given = next(events)
            is_null = self._strict and kind == "ScalarEvent" and given.value == "null" and not given.style
            value = self._value(kind, given, depth)
            mapping[key] = None if is_null else value
        return mapping

    def _alias(self, name: str) -> Any:
        self._aliases += 1
        if self._strict or name not in self._anchors:
            raise self._error("aliases are not read" if self._strict else f"*{name} names no anchor")
        if self._aliases > _MAX_ALIASES:
            raise self._error(f"there are more than {_MAX_ALIASES} aliases", YamlLimitError)
        return self._anchors[name]

    def _error(self, problem: str, kind: type[YamlError] = YamlError) -> YamlError:
        return kind(problem, self._text, self.offset)
