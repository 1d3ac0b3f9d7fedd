"""Variables and saved API keys. Here both live in `.env` files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from madang.config.editing.dotenv_file import save_variables_in
from madang.config.keys import normal_id, table_at
from madang.config.report import ConfigReport
from madang.config.snapshot import Config
from madang.config.sources import ConfigSources, read_dotenv
from madang.core.codec import Json
from madang.models.providers import BUILT_IN, usual_key_variable
from madang.ops.openclaw.context import ImportContext, digest
from madang.ops.openclaw.source import Tables, tables
from madang.system.spellings import find_file

_LOGINS = {
    **dict.fromkeys(("openai", "openai-codex"), "Install Codex and run `codex login`"),
    "github-copilot": "Install the Copilot CLI and run `copilot login`",
}


def variables_in(folder: Path) -> dict[str, str]:
    return read_dotenv(folder, ConfigSources(), ConfigReport())


def bring_credentials(move: ImportContext, config: Config, state: Tables, variables: Mapping[str, str]) -> None:
    """The keys of OpenClaw's shared store and of its main agent serve every agent, as they did there."""
    root = move.source.root
    shared = {}
    with move.reading("credentials", root):
        for row in state.rows("config_machine_state", "WHERE state_key = 'authProfiles.store'"):
            shared = table_at(json.loads(row["value_json"]), "profiles")
    for folder in sorted((root / "agents").glob("*/agent")):
        with move.reading("credentials", folder):
            agent = normal_id(folder.parent.name)
            profiles = _profiles(move, folder)
            if agent == "main":
                shared |= profiles
            elif agent in config.agent_ids:
                own = dict(_keys(move, profiles, variables, {}))
                _merge(move, move.home.path / "agents" / agent / "agent", own)
    _merge(move, move.home.path, {**variables, **dict(_keys(move, shared, variables, variables))})


def _profiles(move: ImportContext, folder: Path) -> Json:
    oldest = move.source.document(folder / "auth.json")
    profiles = {f"{name}:default": {"provider": name, **keys} for name, keys in oldest.items() if table_at(keys)}
    profiles = table_at(move.source.document(folder / "auth-profiles.json"), "profiles") or profiles
    with tables(folder / "openclaw-agent.sqlite") as db:
        for row in db.rows("auth_profile_store"):
            profiles = table_at(json.loads(row["store_json"]), "profiles") or profiles
    return profiles


def _keys(
    move: ImportContext, profiles: Json, variables: Mapping[str, str], taken: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    used = dict(taken)
    for name, profile in profiles.items():
        provider = str(profile.get("provider") or name.partition(":")[0])
        reference = table_at(profile, "keyRef")
        known = BUILT_IN[provider].key_variables if provider in BUILT_IN else ()
        variable = known[0] if known else usual_key_variable(provider)
        key = profile.get("key") or (reference.get("source") == "env" and variables.get(reference.get("id", "")))
        free = [each for each in (variable, *(f"{variable}_{n}" for n in range(1, 10))) if each not in used]
        if profile.get("type") != "api_key":
            fix = _LOGINS.get(provider, "Use an API key, or the provider's own CLI")
            move.report.skip("login", name, f"A sign-in cannot be moved. {fix} (docs/backends.md).")
        elif not isinstance(key, str) or not key or not free:
            move.report.skip("key", name, f"Its value is kept elsewhere. Set {variable} in {move.home.path / '.env'}.")
        elif key not in (value for each, value in used.items() if each.startswith(variable)):
            used[free[0]] = key
            yield free[0], key


def _merge(move: ImportContext, folder: Path, theirs: Mapping[str, str]) -> None:
    ours = variables_in(folder)
    file = find_file(folder, ".env") or folder / ".env"
    place = file.relative_to(move.home.path)
    new = {
        name: value
        for name, value in theirs.items()
        if move.wanted("variable", f"{name} in {place}", digest(value), digest(ours[name]) if name in ours else None)
    }
    if not new:
        return
    if not move.dry_run:
        save_variables_in(folder, new)
    for name, value in new.items():
        move.brought("variable", f"{name} in {place}", digest(value))
    move.report.add("variables", file, ", ".join(new))
