"""`${VAR}` and secret references. What cannot be resolved is recorded, and disables only what needs it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from madang.config.json5 import read_json5
from madang.config.keys import KeyPath, table_at, value_at
from madang.config.report import ConfigError, ConfigReport
from madang.config.sources import ConfigSources, expand_path
from madang.core.masking import is_plain_setting

MASK = "********"
VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")
_SECRET_NAME = re.compile(
    r"((?<!session)(?<!main)key|token|secret|password|passwd|credential|authorization|cookie)s?(_\w{1,2})?$", re.I
)
_SOURCES = ("env", "file", "exec", "store")


class _UnsetError(Exception):
    pass


def is_reference(value: Any) -> bool:
    return isinstance(value, dict) and value.get("source") in _SOURCES and value.keys() <= {"source", "provider", "id"}


def named_secrets(value: Any, name: str = "") -> Iterator[str]:
    """Text under names such as `API_KEY` or `Authorization`, where no schema says that it is secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from named_secrets(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from named_secrets(item, name)
    elif isinstance(value, str) and _is_named_secret(name, value.strip()):
        yield value.strip().removeprefix("Bearer ")


def _is_named_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not VARIABLE.search(value) and not is_plain_setting(name, value)


@dataclass(slots=True)
class ReferenceResolver:
    """Resolves `${VAR}` and secret references."""

    env: Mapping[str, str]
    folder: Path
    sources: ConfigSources
    report: ConfigReport
    settings: dict[str, Any] = field(default_factory=dict)  # the `secrets` section
    secrets: set[str] = field(default_factory=set)
    unavailable: dict[KeyPath, str] = field(default_factory=dict)

    def text(self, value: str, path: KeyPath) -> str:
        """The text with its variables filled in. One that is unset stays as it was written."""

        def fill(found: re.Match[str]) -> str:
            escaped, name = found.groups()
            if escaped:
                return found[0][1:]
            if not self.env.get(name):
                self._unset(path, self._set_it(name))
            return self.env.get(name) or found[0]

        return VARIABLE.sub(fill, value)

    def secret(self, value: Any, path: KeyPath) -> str | None:
        try:
            secret = (self._follow(value) if is_reference(value) else self.text(str(value), path)).strip()
        except (_UnsetError, ConfigError) as error:
            self._unset(path, str(error))
            return None
        if path in self.unavailable:
            return None
        self.secrets.add(secret)
        return secret or None

    def _unset(self, path: KeyPath, reason: str) -> None:
        if path not in self.unavailable:
            self.unavailable[path] = self.report.describe(path, f"is unavailable: {reason}")
            self.report.warnings.append(self.unavailable[path])

    def _set_it(self, name: str) -> str:
        return f"{name} is not set. Set it in the environment or in {self.folder / '.env'}."

    def _follow(self, reference: dict[str, Any]) -> str:
        source = reference["source"]
        name = str(reference.get("id", ""))
        provider = reference.get("provider") or table_at(self.settings, "defaults").get(source) or "default"
        settings = table_at(self.settings, "providers", provider)
        if source not in ("env", "file"):
            raise _UnsetError(f'secrets from "{source}" are not supported. Use "env" or "file".')
        if not name:
            raise _UnsetError("its reference has no id.")
        if source == "file":
            return self._from_file(name, provider, settings)
        if isinstance(allowed := settings.get("allowlist"), list) and name not in allowed:
            raise _UnsetError(f"{name} is not in secrets.providers.{provider}.allowlist.")
        if not self.env.get(name, "").strip():
            raise _UnsetError(self._set_it(name))
        return self.env[name]

    def _from_file(self, pointer: str, provider: str, settings: dict[str, Any]) -> str:
        if not isinstance(settings.get("path"), str):
            raise _UnsetError(f"secrets.providers.{provider}.path is not set.")
        file = expand_path(settings["path"], self.folder, self.env)
        secret: Any = self.sources.read(file)
        if settings.get("mode", "singleValue" if pointer == "value" else "json") == "json":
            steps = (step.replace("~1", "/").replace("~0", "~") for step in pointer.removeprefix("/").split("/"))
            secret = value_at(read_json5(secret, str(file)), tuple(steps))
        if not isinstance(secret, str) or not secret.strip():
            raise _UnsetError(f"{file} has no text at {pointer}.")
        return secret
