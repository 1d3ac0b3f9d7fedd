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
_NO_COLON = re.compile(r"\s*[,}]")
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
        offset = error.problem_mark.index if error.problem_mark else 0
        if error.context_mark and _is_unclosed(str(error.context), text, offset):
            offset = error.context_mark.index  # the fault is where it was opened, not where that was noticed
        raise YamlError(str(error.problem), text, offset) from None
    except yaml.reader.ReaderError as error:
        offset = len(text.encode()[: error.position].decode(errors="ignore"))
        raise YamlError(f"the character U+{ord(text[offset]):04X} is not allowed", text, offset) from None
    values = _Values(text, prose, strict, first_line)
    return root and values.of(root), values.warnings


def _is_unclosed(context: str, text: str, offset: int) -> bool:
    """Whether a quote, a key or a bracket ran on to the end of the text or into the next item."""
    rest = text[text.rfind("\n", 0, offset) + 1 :].lstrip()
    return "quoted" in context or "key" in context or ("flow" in context and rest[:2] in ("", "- "))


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

    def of(self, node: Any, key: str = "", depth: int = 0) -> Any:
        self._count += 1
        if depth > MAX_DEPTH or self._count > _MAX_VALUES:  # through aliases
            raise YamlLimitError(_TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY, self._text, node.start_mark.index)
        if node.id == "scalar":
            return node.value if node.style else self._unquoted(node, key)
        if node.id == "sequence":
            return [self.of(item, key, depth + 1) for item in node.value]
        mapping: dict[str, Any] = {}
        for name, item in node.value:
            if name.id != "scalar":
                raise YamlError("text that starts with {{ needs quotes", self._text, name.start_mark.index)
            last = next(reversed(mapping), "")
            is_bare = node.flow_style and _NO_COLON.match(self._text, name.end_mark.index)
            if is_bare and self._is_prose(last) and isinstance(mapping[last], str):  # {message: Hi, all}
                mapping[last] += f", {name.value}"
                continue
            if name.value in mapping:
                problem = f"`{name.value}` is there twice; each item of a list starts with a dash"
                if self._strict:
                    raise YamlError(problem, self._text, name.start_mark.index)
                self._warn(name, f"{problem}. Only the last counts.")
            is_null = self._strict and item.value == "null" and not item.style
            mapping[name.value] = None if is_null else self.of(item, name.value, depth + 1)
        return mapping

    def _unquoted(self, node: Any, key: str) -> str:
        """To YAML every ` #` starts a comment, but people also write channels, tags and numbers so."""
        value: str = node.value
        if not (rest := _HASH.match(self._text, node.end_mark.index)):
            return value
        is_word = bool(rest[2][:1].strip("# \t"))
        is_prose = self._is_prose(key) or (key.lower() == "to" and not value)
        set_apart = rest[1] != " " or not value
        is_text = is_prose and (is_word or not set_apart)
        if is_word != is_text or (is_text and value and set_apart):
            reading = "text, not as a comment" if is_text else "a comment"
            advice = "If it is text, put the whole value in quotes. If not, write two spaces before # and one after."
            self._warn(node, f"in `{key}`, `#{rest[2][:40].rstrip()}` was read as {reading}. {advice}")
        return (value + rest[0]).strip() if is_text else value

    def _is_prose(self, key: str) -> bool:
        return re.sub("[-_]", "", key.lower()) in self._prose

    def _warn(self, node: Any, problem: str) -> None:
        self.warnings.append(f"line {node.end_mark.line + self._first_line}: {problem}")
