"""OpenClaw's config as Madang needs it. The keys are the same, so only a few values change."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from madang.config.editing.spans import with_key, with_value, without_value
from madang.config.json5 import read_json5
from madang.config.keys import KeyPath, loses_letters, normal_id, parse_key, show_key, table_at, texts_in, value_at
from madang.config.loading.references import VARIABLE
from madang.config.openclaw.vocabulary import OPENCLAW_ROOT_KEYS
from madang.config.report import ConfigReport
from madang.config.schema.root import RootSettings
from madang.config.schema.shapes import fields_of
from madang.config.sources import ConfigDocument, ConfigSources
from madang.core.codec import Json
from madang.core.errors import MadangError, NotFoundError
from madang.ops.openclaw.accounts import ids_in
from madang.ops.openclaw.context import ImportContext

# They describe OpenClaw's own stores, or are its notes to itself.
_ITS_OWN = ("$schema", "meta", "wizard", "session.store", "cron.store", "logging.file", "auth.profiles")
_TOKEN_VARIABLE = "OPENCLAW_GATEWAY_TOKEN"


class Translation:
    """Changes are made to the text, so the comments come along."""

    def __init__(self, move: ImportContext, env: Mapping[str, str], without: Sequence[str]) -> None:
        self._move = move
        self._env = env
        source = move.source
        sources = ConfigSources()
        report = ConfigReport()
        roots = {"MADANG_INCLUDE_ROOTS": env.get("OPENCLAW_INCLUDE_ROOTS", "")}
        self.original = ConfigDocument(source.config_file, {**env, **roots}, sources, report).read()
        self.data: Json = deepcopy(self.original)
        if report.includes or not source.config_file.exists():
            self.text = json.dumps(self.data, indent=2, ensure_ascii=False) + "\n"
        else:
            self.text = sources.read(source.config_file)
        self.workspaces: dict[str, Path] = {}  # where OpenClaw has each agent's
        self.companions: dict[Path, Path] = {}  # other things in the state folder that the config names

        self._leave_out(without)
        self._rename_accounts()
        self._name_default_agent()
        self._keep_model_allowlist()
        self._keep_chatgpt_plan()
        self._move_workspaces()
        self._move_paths()
        if env.get(_TOKEN_VARIABLE) and not value_at(self.data, ("gateway", "auth", "token")):
            self.set(("gateway", "auth", "token"), f"${{{_TOKEN_VARIABLE}}}")

    def set(self, path: KeyPath, value: Any) -> None:
        self._rewrite(with_value(self.text, path, value))

    def _unset(self, path: KeyPath) -> None:
        self._rewrite(without_value(self.text, path))

    def _rewrite(self, text: str) -> None:
        self.text = text
        self.data = read_json5(text, str(self._move.source.config_file))

    def agents(self) -> dict[str, KeyPath]:
        """Each agent's id, and where its entry is written."""
        roster = table_at(self.data, "agents")
        if "entries" in roster or not isinstance(roster.get("list"), list):
            return {normal_id(name): ("agents", "entries", name) for name in table_at(roster, "entries")}
        listed = enumerate(roster["list"])
        return {normal_id(str(table_at(entry).get("id"))): ("agents", "list", n) for n, entry in listed}

    def _leave_out(self, without: Sequence[str]) -> None:
        paths = [parse_key(key) for key in without]
        for path in paths:
            if value_at(self.data, path) is None:
                raise NotFoundError(f"--without {show_key(path)}: {self._move.source.config_file} has no such key.")
            self._move.report.skip("setting", show_key(path), "It is left out, as --without asks.")
        # Later positions of a list first, so that the earlier ones still mean the same items.
        for path in sorted(paths, key=lambda steps: [f"{step:>9}" for step in steps], reverse=True):
            self._unset(path)
        for key in _ITS_OWN:
            self._unset(path := parse_key(key))
            if self.data.get(str(path[0])) == {}:
                self._unset(path[:1])
        for key in sorted(self.data.keys() - fields_of(RootSettings).keys() - OPENCLAW_ROOT_KEYS):
            self._move.report.skip("setting", key, "Madang has no such section.")
            self._unset((key,))

    def _rename_accounts(self) -> None:
        """Each account whose name cannot be an id, and every key that names it."""
        move = self._move
        changed = {}
        for channel, keys in table_at(self.data, "channels").items():
            names = list(filter(loses_letters, table_at(keys, "accounts")))
            if not names:
                continue
            earlier = {name: id for name in names if (id := move.last("account", f"{channel}:{name}"))}
            for name, id in move.accounts.choose(channel, keys, self._variables(), earlier).items():
                self._rewrite(with_key(self.text, ("channels", channel, "accounts", name), id))
                move.brought("account", f"{channel}:{name}", id)
                changed[channel, name] = id
        followed = list(self._follow_accounts())
        for (channel, name), id in changed.items():
            note = f'The {channel} account "{name}" is "{id}" here, as an id holds only a-z, 0-9, - and _.'
            if id != (theirs := normal_id(name, "default")):
                note += self._part_from(channel, id, theirs)
            move.report.notes.append(note)
        if followed:
            move.report.notes.append(f"These keys follow the accounts' new ids: {', '.join(followed)}.")

    def _follow_accounts(self) -> Iterator[str]:
        for key, name in list(texts_in(self.data)):
            if key[-1] in ("accountId", "defaultAccount"):
                beside = table_at(self.data, *key[:-1])
                channel = key[1] if key[0] == "channels" else beside.get("channel") or beside.get("target")
                if (id := self._move.accounts.of(channel, name)) != name:
                    self.set(key, id)
                    yield show_key(key)

    def _part_from(self, channel: str, id: str, shared: str) -> str:
        """For an account that shared its id, and so its bindings, with another. Who answers is never guessed."""
        bindings = self.data.get("bindings")
        matches = [table_at(each, "match") for each in bindings] if isinstance(bindings, list) else []
        bound = {
            index: "*"
            if (written := str(match.get("accountId") or "").strip()) == "*"
            else normal_id(written, "default")
            for index, match in enumerate(matches)
            if str(match.get("channel")).strip().lower() == channel
        }
        stranded = [f"bindings[{index}]" for index, account in bound.items() if account == shared]
        if stranded and shared not in ids_in(channel, table_at(self.data, "channels", channel), self._variables()):
            raise MadangError(
                f'OpenClaw reads several {channel} accounts as "{shared}", and it is not clear which one is meant in '
                f"{', '.join(stranded)}, so nothing was imported. In {self._move.source.config_file}, set "
                'match.accountId there to the account\'s name or to "*"; or leave it out with --without KEY.'
            )
        note = f' In OpenClaw it shared the id "{shared}", so its senders may have to pair again.'
        if len(self.agents()) > 1 and not {id, "*"} & {*bound.values()}:
            self.set(at := ("channels", channel, "accounts", id, "enabled"), False)
            note += (
                " No binding names it, so it is off. Turn it on with "
                f"`madang agents bind AGENT {channel}:{id}` and `madang config set {show_key(at)} true`."
            )
        return note

    def _variables(self) -> Json:
        return {**table_at(self.data, "env"), **table_at(self.data, "env", "vars"), **self._env}

    def _name_default_agent(self) -> None:
        """Older releases let the first of a list answer."""
        entries = list(self.agents().values())
        marked = any(table_at(self.data, *entry).get("default") for entry in entries)
        if len(entries) > 1 and not marked and not table_at(self.data, "agents").get("ownership"):
            self.set((*entries[0], "default"), True)

    def _keep_model_allowlist(self) -> None:
        """Until OpenClaw has migrated a config, the keys of `models` are also its allowlist."""
        defaults = table_at(self.data, "agents", "defaults")
        migrated = table_at(self.original, "meta", "migrations").get("modelPolicyAllowlist")
        if not migrated and "modelPolicy" not in defaults and (allowed := list(table_at(defaults, "models"))):
            self.set(("agents", "defaults", "modelPolicy"), {"allow": allowed})

    def _keep_chatgpt_plan(self) -> None:
        """With a ChatGPT sign-in, OpenClaw runs `openai/…` on Codex. Here that name alone would bill an API key."""
        profiles = map(table_at, table_at(self.original, "auth", "profiles").values())
        if not any(p.get("provider") in ("openai", "openai-codex") and p.get("mode") == "oauth" for p in profiles):
            return
        own = table_at(self.data, "models", "providers", "openai")
        if own.get("baseUrl") or own.get("agentRuntime"):
            return
        at = ("agents", "defaults", "models")
        chosen = [name for key, name in texts_in(self.data) if key[0] == "agents" and "model" in key[-3:]]
        names = [name for name in dict.fromkeys([*chosen, *table_at(self.data, *at)]) if name.startswith("openai/")]
        names = [name for name in names if not table_at(self.data, *at, name, "agentRuntime")]
        for name in names:
            self.set((*at, name, "agentRuntime"), {"id": "codex"})
        if names:
            self._move.report.notes.append(f"Your ChatGPT plan still pays for {', '.join(names)}, through Codex.")

    def _folder(self, text: object) -> Path | None:
        if not isinstance(text, str) or not text.strip():
            return None
        env = self._variables()
        filled = VARIABLE.sub(lambda found: str(env.get(found[2], found[0])), text.strip())
        if "${" in filled:
            raise MadangError(f"The workspace {text} needs a variable that is not set. Set it, then import again.")
        return self._move.source.path(filled)

    def _move_workspaces(self) -> None:
        """Every workspace is copied into Madang's home, so that no agent ever writes to OpenClaw's."""
        root = self._move.source.root
        agents = self.agents()
        at = ("agents", "defaults", "workspace")
        names: dict[Path, str] = {}

        def relocate(key: KeyPath, folder: Path, name: str) -> None:
            inside = folder.is_relative_to(root) and folder != root
            self.set(key, names.setdefault(folder, str(folder.relative_to(root)) if inside else name))

        if shared := self._folder(value_at(self.data, at) or self._env.get("OPENCLAW_WORKSPACE_DIR")):
            relocate(at, shared, "workspace")
        if not agents:
            self.workspaces["main"] = shared or root / "workspace"
        for agent, entry in agents.items():
            keys = table_at(self.data, *entry)
            if own := self._folder(keys.get("workspace")):
                relocate((*entry, "workspace"), own, f"workspace-{agent}")
            elif keys.get("default") or len(agents) == 1:
                own = shared or root / "workspace"
            self.workspaces[agent] = own or (shared / agent if shared else root / f"workspace-{agent}")
            if "agentDir" in keys:
                self._unset((*entry, "agentDir"))

    def _move_paths(self) -> None:
        source = self._move.source
        user = self._env.get("HOME")
        for key, text in list(texts_in(self.data)):
            inner = source.within(text)
            if inner is None or not inner.parts or key[0] == "plugins" or not os.path.lexists(source.root / inner):
                continue
            target = self._move.home.path / inner
            self.companions[source.root / inner] = target
            self.set(key, str("~" / target.relative_to(user) if user and target.is_relative_to(user) else target))
