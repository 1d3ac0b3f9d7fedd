"""YAML within limits, with each scalar as it was typed: `no`, `1.10` and `08:30` are not False, 1.1 and 510."""

import json
import re
from collections.abc import Collection
from typing import Any

from madang.core.codec import storable

MAX_DEPTH = 32
_MAX_VALUES = 10_000
_MAX_ALIASES = 8  # aliases of aliases multiply
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_TOO_MANY = f"there are more than {_MAX_VALUES:,} keys and values"
# JSON writes an emoji as two escapes, which libyaml refuses.
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}", re.IGNORECASE)
_HASH = re.compile(r"([ \t]+)#(.*)")


class YamlError(Exception):
    """A fault in the text, with its place."""

    def __init__(self, problem: str, text: str, offset: int) -> None:
        super().__init__(problem)
        self.text = text
        self.offset = offset
        self.line = text.count("\n", 0, offset) + 1


class YamlLimitError(YamlError):
    """The text would be too costly to build."""


def read_yaml(
    text: str, *, prose: Collection[str] = (), strict: bool = False, first_line: int = 1
) -> tuple[Any, list[str]]:
    """The value, and a warning for each place where YAML drops what may have been meant.

    Under the keys in `prose` (in lower case, without separators), a word such as `#team` is text. `strict` refuses
    a repeated key and an alias, and reads a bare `null` as nothing, as a program that wrote the file meant it.
    """
    import yaml

    text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), storable(text))
    try:
        _check_size(text, most_aliases=0 if strict else _MAX_ALIASES)
        root = yaml.compose(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        raise YamlError(str(error.problem), text, error.problem_mark.index if error.problem_mark else 0) from None
    except yaml.reader.ReaderError as error:
        offset = len(text.encode()[: error.position].decode(errors="ignore"))
        raise YamlError(f"the character U+{ord(text[offset]):04X} is not allowed", text, offset) from None
    values = _Values(text, prose, strict, first_line)
    return root and values.of(root), values.warnings


def _check_size(text: str, most_aliases: int) -> None:
    """Before any node is built: the C loader recurses without a bound, and deep nesting would crash the process."""
    import yaml

    depth = aliases = nodes = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        nodes += isinstance(event, yaml.NodeEvent)
        offset = event.start_mark.index if event.start_mark else 0
        if depth > MAX_DEPTH or nodes > _MAX_VALUES:
            raise YamlLimitError(_TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY, text, offset)
        if aliases > most_aliases:
            problem = f"there are more than {most_aliases} aliases" if most_aliases else "aliases are not read"
            raise YamlError(problem, text, offset)


class _Values:
    """Turns nodes into values. A node knows its place in the text, and so what follows it on its line."""

    def __init__(self, text: str, prose: Collection[str], strict: bool, first_line: int) -> None:
        self.warnings: list[str] = []
        self._text = text
        self._prose = prose
        self._strict = strict
        self._first_line = first_line
        self._count = 0

    def of(self, node: Any, key: str = "", depth: int = 0, in_brackets: bool = False) -> Any:
        self._count += 1
        if depth > MAX_DEPTH or self._count > _MAX_VALUES:  # through aliases
            raise YamlLimitError(_TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY, self._text, node.start_mark.index)
        if node.id == "scalar":
            return node.value if node.style else self._unquoted(node, key, in_brackets)
        if node.id == "sequence":
            return [self.of(item, key, depth + 1, node.flow_style) for item in node.value]
        mapping = {}
        for name, item in node.value:
            if name.id != "scalar":
                raise YamlError("text that starts with {{ needs quotes", self._text, name.start_mark.index)
            if name.value in mapping:
                problem = f"`{name.value}` is there twice; each item of a list starts with a dash"
                if self._strict:
                    raise YamlError(problem, self._text, name.start_mark.index)
                self._warn(name, f"{problem}. Only the last counts.")
            is_null = self._strict and item.value == "null" and not item.style
            mapping[name.value] = None if is_null else self.of(item, name.value, depth + 1, node.flow_style)
        return mapping

    def _unquoted(self, node: Any, key: str, in_brackets: bool) -> str:
        """To YAML every ` #` starts a comment, but people also write channels, tags and numbers so."""
        value: str = node.value
        if not (rest := _HASH.match(self._text, node.end_mark.index)):
            return value
        name = re.sub("[-_]", "", key.lower())
        is_word = bool(rest[2][:1].strip("# \t"))
        is_prose = name in self._prose or (name == "to" and not value)
        set_apart = rest[1] != " "
        if is_word and is_prose and not (in_brackets or (set_apart and value)):
            return (value + rest[0]).strip()
        if is_word or (is_prose and not set_apart):
            advice = "If it is text, put the whole value in quotes. If not, write two spaces before # and one after."
            self._warn(node, f"in `{key}`, `#{rest[2][:40].rstrip()}` was read as a comment. {advice}")
        return value

    def _warn(self, node: Any, problem: str) -> None:
        self.warnings.append(f"line {node.end_mark.line + self._first_line}: {problem}")
