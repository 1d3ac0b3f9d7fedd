"""Key paths: `channels.slack.allowFrom[0]`, `agents.defaults.models["openai/gpt-5.4"]`, and the data they name."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from madang.core.errors import MadangError

KeyPath = tuple[str | int, ...]

_STEP = re.compile(r"""\.?\[(?:(\d{1,9})|"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\]"']+))\]|(?:^|\.)([^.\[\]]+)""")
_VALID_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def parse_key(dotted: str) -> KeyPath:
    steps: list[str | int] = []
    position = 0
    while position < len(dotted) and (step := _STEP.match(dotted, position)):
        index, quoted, *plain = step.groups()
        if index is not None:
            steps.append(int(index))
        else:
            steps.append(re.sub(r"\\(.)", r"\1", quoted) if quoted is not None else "".join(filter(None, plain)))
        position = step.end()
    if position < len(dotted) or not steps:
        raise MadangError(f'{dotted!r} is not a key. Keys look like gateway.port, bindings[0] or models["a/b.c"].')
    return tuple(steps)


def show_key(path: KeyPath) -> str:
    def show(step: str | int) -> str:
        plain = isinstance(step, str) and re.fullmatch(r"[^.\[\]\s]+", step)
        return f".{step}" if plain else f"[{json.dumps(step, ensure_ascii=False)}]"

    return "".join(map(show, path)).removeprefix(".")


def value_at(data: Any, path: KeyPath, missing: Any = None) -> Any:
    for step in path:
        if isinstance(data, dict) and str(step) in data:
            data = data[str(step)]
        elif isinstance(data, list) and str(step).isdecimal() and int(step) < len(data):
            data = data[int(step)]
        else:
            return missing
    return data


def table_at(data: Any, *path: str | int) -> dict[str, Any]:
    """The object at that path, or an empty one."""
    found = value_at(data, path)
    return found if isinstance(found, dict) else {}


def texts_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Every string in the value, at any depth, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, (*path, key))


def deep_merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged; lists and everything else are replaced."""
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = deep_merge(merged[key], value) if both else value
    return merged


def normal_id(text: str | None, empty: str = "") -> str:
    """An agent or account id as session keys hold it."""
    lowered = (text or "").strip().lower()
    if _VALID_ID.fullmatch(lowered):
        return lowered
    return re.sub(r"[^a-z0-9_-]+", "-", lowered).strip("-")[:64] or empty


def loses_letters(text: str) -> bool:
    """Whether `normal_id` would drop any, as it does Hangul."""
    return any(char.isalnum() and not char.isascii() for char in text)


def account_id(text: str | None) -> str:
    """As `normal_id`, but refuses a name whose letters would be lost: it would stand for another account."""
    if text and loses_letters(text):
        raise MadangError(
            f'"{text}" cannot be an account\'s id, as it would be read as "{normal_id(text, "default")}". '
            "Use a-z, 0-9, - and _."
        )
    return normal_id(text, "default")
