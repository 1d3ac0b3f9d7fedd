"""Finds the `HOOK.md` folders that apply to an agent, and says why any of them cannot run."""

import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from madang.config.keys import normal_id, parse_key, value_at
from madang.config.loading.tool_lists import tool_name_problem
from madang.config.openclaw.vocabulary import suggestion
from madang.config.remembered import per_config
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.formats.front_matter import as_flag, as_list, as_text, read_document
from madang.hooks.handlers import JAVASCRIPT, command_for
from madang.system.children import allowlisted
from madang.system.spellings import find_file, spellings

BEFORE_PROMPT = "before-prompt"
BEFORE_TOOL = "before-tool"
EVENTS = (
    *(BEFORE_PROMPT, BEFORE_TOOL, "agent:bootstrap", "command:new", "command:reset", "command:stop"),
    *("session:auto-reset", "session:compact:before", "session:compact:after", "session:patch"),
    *("gateway:startup", "gateway:shutdown", "gateway:pre-restart"),
    *("message:received", "message:transcribed", "message:preprocessed", "message:sent"),
)
FAMILIES = ("agent", "command", "session", "gateway", "message")
_HANDLERS = [f"{stem}{suffix}" for stem in ("handler", "index") for suffix in (".py", "", ".sh", *JAVASCRIPT)]
_SPELLINGS = {"before-tool-call": BEFORE_TOOL, "before-prompt-build": "before-prompt"}
_LONGEST_SECONDS = 600


@dataclass(frozen=True, slots=True)
class LifecycleHook:
    """One `HOOK.md` and its handler."""

    name: str
    folder: Path
    description: str = ""
    events: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()  # the calls that a guard is asked about; empty is all
    agents: tuple[str, ...] = ()
    handler: Path | None = None
    export: str = "handler"
    seconds: float = 0
    env: Mapping[str, str] = field(default_factory=dict)
    off: str | None = None  # why it is not meant to run here
    problem: str | None = None  # why it cannot run, though it is meant to
    warnings: tuple[str, ...] = ()  # places where HOOK.md may not say what was meant

    def wants(self, event: str, agent: str | None) -> bool:
        listens = event in self.events or event.partition(":")[0] in self.events
        return listens and not self.off and (not self.agents or agent is None or agent in self.agents)


@per_config
def hook_places(config: Config, agent: str | None) -> Sequence[tuple[Path, bool]]:
    """Where hooks may be, each with whether it is in a workspace. With no agent, every workspace's is among them."""
    shared = [config.home.path / "hooks", *map(config.path, config.hooks.internal.load.extra_dirs)]
    agents = [name for name in config.agent_ids if agent in (None, name)]
    return [(path, False) for path in shared] + [(config.agent(name).workspace / "hooks", True) for name in agents]


def hook_folders(config: Config, agent: str | None) -> list[tuple[Path, bool]]:
    """The places that exist, in each spelling."""
    return [(path, in_workspace) for place, in_workspace in hook_places(config, agent) for path in spellings(place)]


def find_hooks(config: Config, agent: str | None) -> list[LifecycleHook]:
    """In the order that they run. With no agent, those of every agent. Looks at the disk."""
    hooks: dict[Path, LifecycleHook] = {}
    for root, in_workspace in hook_folders(config, agent):
        for folder in _folders(root):
            if folder not in hooks and (file := find_file(folder, "HOOK.md")):
                hooks[folder] = _hook(config, file, in_workspace)
    return sorted(hooks.values(), key=lambda hook: hook.name)


def _folders(root: Path) -> list[Path]:
    try:
        return sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:  # a guard may be in it
        raise MadangError(f"The hooks in {root} cannot be read: {error.strerror}. Repair the folder.") from None


def _hook(config: Config, file: Path, in_workspace: bool) -> LifecycleHook:
    folder = file.parent
    settings = config.hooks.internal
    try:
        stamp = file.stat()
        fields, fault, guards, warnings = _read(file, stamp.st_mtime_ns, stamp.st_size)
    except OSError as error:
        fields = {}
        fault = f"HOOK.md cannot be read: {error.strerror}."
        guards = True
        warnings = ()
    name = as_text(fields.get("name")) or folder.name
    # An agent can write in its workspace, so there a hook cannot claim the entry of another by naming itself.
    folder_name = unicodedata.normalize("NFC", folder.name)  # as the config's text is
    key = folder_name if in_workspace else as_text(fields.get("hookKey")) or name
    entry = settings.entries.get(key) or settings.entries.get(folder_name)
    enabled = entry.enabled if entry else None
    written = (it.lower().replace("_", "-") for it in as_list(fields.get("events") or fields.get("event")))
    events = tuple(_SPELLINGS.get(it, it) for it in written)
    hook = LifecycleHook(
        name,
        folder,
        as_text(fields.get("description")),
        events,
        as_list(fields.get("tools")),
        tuple(map(normal_id, as_list(fields.get("agents")))),
        next(filter(None, (find_file(folder, it) for it in _HANDLERS)), None),
        as_text(fields.get("export")) or "handler",
        _seconds(fields.get("timeoutSeconds"), settings.timeout_seconds),
        allowlisted(config.env)
        | {it: config.env[it] for it in _required(fields, "env") if it in config.env}
        | {variable: value for variable, value in (entry.env if entry else {}).items() if value is not None},
        warnings=warnings,
    )
    if not settings.enabled:
        return replace(hook, off="hooks.internal.enabled is false.")
    if enabled is False or (in_workspace and not enabled):
        return replace(hook, off=f"hooks.internal.entries.{key}.enabled is not true.")
    if (systems := as_list(fields.get("os"))) and sys.platform not in systems:
        return replace(hook, off=f"It is for {', '.join(systems)}.")
    if hook.agents and not set(hook.agents) & set(config.agent_ids):
        hint = suggestion(hook.agents[0], config.agent_ids)
        return replace(hook, problem=f"HOOK.md is for {', '.join(hook.agents)}, and there is no such agent.{hint}")
    for tool in hook.tools if BEFORE_TOOL in events else ():
        if problem := tool_name_problem(tool):
            way_out = "" if ":" in tool else f' For a plugin\'s tool of that name, write "{tool}*".'
            # Nobody knows which calls it was meant for, so it is asked about all, and refuses them.
            return replace(hook, tools=(), problem=f"An entry of `tools` in HOOK.md {problem}{way_out}")
    if fault := fault or next(_header_faults(hook), None):
        # What was meant as a guard stays one, and refuses until it is mended.
        events = (*events, BEFORE_TOOL) if guards and BEFORE_TOOL not in events else events
        return replace(hook, events=events, problem=fault)
    return replace(hook, problem=next(_lacks(config, hook, fields), None))


@lru_cache(maxsize=256)
def _read(file: Path, *_stamp: int) -> tuple[dict[str, Any], str | None, bool, tuple[str, ...]]:
    """The fields, at the top or under `metadata.openclaw`; its fault; whether it reads like a guard; its warnings."""
    try:
        document = read_document(file)
    except MadangError as error:
        return {}, str(error), True, ()
    if not document.fields and not document.body:  # as a failed save leaves it, so it may have been a guard
        return {}, "HOOK.md is empty. Restore it, or remove the folder.", True, ()
    fields = dict(document.fields)
    if isinstance(metadata := fields.get("metadata"), dict):
        for vendor in ("clawdbot", "openclaw", "madang"):
            fields |= metadata[vendor] if isinstance(metadata.get(vendor), dict) else {}
    fault = f"HOOK.md, {document.problems[0]}" if document.problems and not fields.get("events") else None
    guards = bool(re.search(r"befo\w*[-_: ]?tool", str(document.fields or document.body), re.IGNORECASE))
    return fields, fault, guards, () if fault else tuple(f"HOOK.md, {problem}" for problem in document.problems)


def _seconds(written: object, default: float) -> float:
    try:
        return float(as_text(written) or default)
    except ValueError:
        return 0


def _required(fields: dict[str, Any], kind: str) -> tuple[str, ...]:
    requires = fields.get("requires")
    return as_list(requires.get(kind)) if isinstance(requires, dict) else ()


def _header_faults(hook: LifecycleHook) -> Iterator[str]:
    if not hook.events:
        yield "HOOK.md names no events. Add a line such as `events: [command:new]` between two lines of `---`."
    for event in hook.events:
        if event not in EVENTS and event not in FAMILIES:
            yield f'"{event}" in HOOK.md is not an event.{suggestion(event, EVENTS)}'
    if not 0 < hook.seconds <= _LONGEST_SECONDS:
        yield f"timeoutSeconds in HOOK.md must be a number above 0 and at most {_LONGEST_SECONDS}."


def _lacks(config: Config, hook: LifecycleHook, fields: dict[str, Any]) -> Iterator[str]:
    if not hook.handler:
        yield "It has no handler. Add handler.py, handler.js, or an executable named handler."
        return
    try:
        command_for(hook.handler, hook.export, hook.env)
    except (MadangError, OSError) as error:
        yield str(error)
    if as_flag(fields.get("always")):
        return

    def found(program: str) -> bool:
        return bool(shutil.which(program, path=hook.env.get("PATH", os.defpath)))

    yield from (f"It needs the program {it}." for it in _required(fields, "bins") if not found(it))
    if (choices := _required(fields, "anyBins")) and not any(map(found, choices)):
        yield f"It needs one of the programs {', '.join(choices)}."
    yield from (f"It needs the variable {it}." for it in _required(fields, "env") if not hook.env.get(it))
    for key in _required(fields, "config"):
        if key != "workspace.dir" and not value_at(config.data, parse_key(key)):  # every agent has a workspace
            yield f"It needs the setting {key}."
