"""`{{a.b[0]}}` in the text of a webhook's mapping or a flow's step. What is put in is never read as a template."""

import re
from collections.abc import Callable
from typing import Any

from madang.core.codec import dumps

FOLDER_MARK = re.compile(r"\{baseDir\}|\$\{(?:CLAUDE|HERMES)_SKILL_DIR\}")  # stands for a skill's own folder
PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s](?:[^{}]*[^{}\s])?)\s*\}\}")
_STEP = re.compile(r"\[([0-9]{1,9})\]|([^.\[\]]+)")


def steps_of(path: str) -> list[str | int]:
    return [int(index) if index else name.strip() for index, name in _STEP.findall(path)]


def value_at(root: Any, path: str) -> Any:
    """None where the path leads nowhere."""
    for step in steps_of(path):
        if isinstance(step, int):
            root = root[step] if isinstance(root, list) and step < len(root) else None
        else:
            root = root.get(step) if isinstance(root, dict) else None
    return root


def as_words(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value)


def render(template: str, look_up: Callable[[str], object]) -> str:
    return PLACEHOLDER.sub(lambda found: as_words(look_up(found[1])), template)
