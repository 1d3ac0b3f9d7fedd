"""Lays the translated config into Madang's: whole if there is none yet, and otherwise key by key."""

import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from madang.config.editing.editor import ConfigEditor
from madang.config.keys import KeyPath, show_key, table_at, value_at
from madang.config.loading.loader import load_config
from madang.config.report import ConfigError
from madang.config.snapshot import Config
from madang.config.sources import ConfigSources
from madang.ops.openclaw.context import ImportContext, counted, digest
from madang.ops.openclaw.translation import Translation
from madang.system.files import write_atomic

_PLACE = re.compile(r"^.*?, line \d+: ")
_ABSENT: Any = object()


class ImportedSettings:
    """`config` is what Madang will have. Nothing is written before `save`."""

    def __init__(self, move: ImportContext, translation: Translation, env: Mapping[str, str]) -> None:
        self._move = move
        self._translation = translation
        self._taken: dict[str, str] = {}
        self._draft = ConfigEditor(move.home, env) if move.home.config_file.exists() else None
        leaves = dict(_leaves(translation))
        if not self._draft and not value_at(translation.data, ("gateway", "auth", "token")):
            translation.set(("gateway", "auth", "token"), secrets.token_hex(24))
        self.config = self._alone(env)
        self._report_unsupported(self.config)
        if self._draft:
            self._merge(self._draft, leaves)
            self.config = self._draft.preview()
        else:
            self._taken = {show_key(path): digest(value) for path, value in leaves.items()}

    def _alone(self, env: Mapping[str, str]) -> Config:
        home = self._move.home
        try:
            return load_config(home, env, ConfigSources({home.config_file: self._translation.text}))
        except ConfigError as error:
            raise ConfigError(
                f"Madang cannot use {self._move.source.config_file}, so nothing was imported:",
                *(f"  {_PLACE.sub('', line)}" for line in error.errors),
                "Correct it there, or leave a key out with --without KEY.",
            ) from None

    def _report_unsupported(self, config: Config) -> None:
        for warning in config.warnings:
            text = _PLACE.sub("", warning)
            if ", its newer name." in text:
                continue
            if re.search("not supported|is ignored|not installed", text):
                name, _, reason = text.partition(" ")
                self._move.report.skip("setting", name, f"It {reason}")
            else:
                self._move.report.notes.append(text)

    def _merge(self, draft: ConfigEditor, leaves: dict[KeyPath, Any]) -> None:
        for path, value in leaves.items():
            ours = draft.get(path, _ABSENT)
            blocker = None
            if ours is _ABSENT:  # a short form, such as `model: "a/b"`, stands in the way of `model.primary`
                parents = (draft.get(path[:depth], {}) for depth in range(len(path) - 1, 0, -1))
                if blocker := next((parent for parent in parents if not isinstance(parent, dict)), None):
                    ours = blocker
            elif value == {}:
                continue
            if self._move.wanted("setting", show_key(path), digest(value), None if ours is _ABSENT else digest(ours)):
                if blocker:
                    depth = next(n for n in range(1, len(path)) if not isinstance(draft.get(path[:n], {}), dict))
                    draft.set(path[:depth], {})
                draft.set(path, value)
                self._taken[show_key(path)] = digest(value)

    def save(self) -> None:
        move = self._move
        if not move.dry_run:
            if self._draft:
                self._draft.save()
            else:
                write_atomic(move.home.config_file, self._translation.text, mode=0o600)
        for name, value in self._taken.items():
            move.brought("setting", name, value)
        if self._taken or not self._draft:
            move.report.add("config", move.home.config_file, counted(len(self._taken), "setting"))


def _leaves(translation: Translation) -> Iterator[tuple[KeyPath, Any]]:
    """Every value that is not an object, with agents named by id whichever roster they are in."""

    def walk(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
        if isinstance(value, dict) and value and not {"source", "id"} <= value.keys():
            for key, item in value.items():
                yield from walk((*path, key), item)
        elif path:
            yield path, value

    data = translation.data
    entries = {
        agent: {key: value for key, value in table_at(data, *path).items() if key != "id"}
        for agent, path in translation.agents().items()
    }
    roster = {key: value for key, value in table_at(data, "agents").items() if key not in ("list", "entries")}
    yield from walk((), data | {"agents": roster | ({"entries": entries} if entries else {})})
