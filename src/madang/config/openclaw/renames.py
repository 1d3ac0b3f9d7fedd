"""Older spellings, read as today's. Only the copy in memory changes, so a file keeps working untouched."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from madang.config.keys import KeyPath, normal_id, show_key, table_at
from madang.config.report import ConfigReport


def modernise(data: dict[str, Any], report: ConfigReport) -> None:
    _read_roster(table_at(data, "agents"), report)
    rename = _Renamer(data, report)
    rename((), "heartbeat", "agents.defaults.heartbeat")
    rename((), "defaultModel", "agents.defaults.model")
    rename((), "agents.defaults.memorySearch", "memory.search")
    rename((), "messages.tts", "tts")
    _transcription(rename)
    _imap_plugin(rename)
    _tools(rename)
    rename(("session",), "idleMinutes", "reset.idleMinutes")
    rename(("session", "resetByType"), "dm", "direct")
    for agent in [(), ("agents", "defaults"), *_children(data, "agents", "entries")]:
        _agent(rename, agent)
    for channel in _children(data, "channels"):
        for account in [channel, *_children(data, *channel, "accounts")]:
            _account(rename, account)
    for provider in _children(data, "models", "providers"):
        if table_at(data, *provider).get("api") == "openai":
            table_at(data, *provider)["api"] = "openai-completions"
            report.warn((*provider, "api"), 'is read as "openai-completions", its newer name.')
    env = table_at(data, "env")
    for name in [name for name, value in env.items() if isinstance(value, str) and name.isupper()]:
        rename(("env",), name, f"vars.{name}", quietly=True)


@dataclass(slots=True)
class _Renamer:
    data: dict[str, Any]
    report: ConfigReport

    def __call__(self, at: KeyPath, old: str, new: str, value: Any = None, quietly: bool = False) -> None:
        source = (*at, *old.split("."))
        target = (*at, *new.split("."))
        holder = table_at(self.data, *source[:-1])
        if source[-1] not in holder:
            return
        written = holder.pop(str(source[-1]))
        table: Any = table_at(self.data, *at)
        for step in target[len(at) : -1]:
            table = table.setdefault(step, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict) or target[-1] in table:
            self.report.warn(source, f"is ignored, because its newer form {show_key(target)} is set.")
            return
        table[target[-1]] = written if value is None else value
        if not quietly:
            self.report.warn(source, f"is read as {show_key(target)}, its newer name.")
        self.report.moved.append((target, source))


def _children(data: dict[str, Any], *path: str | int) -> Iterator[KeyPath]:
    return ((*path, key) for key in list(table_at(data, *path)))


def _transcription(rename: _Renamer) -> None:
    """Whoever switched it off, or kept it to their own machine, must not find their audio at a provider."""
    media = table_at(rename.data, "tools", "media")
    for key in ("enabled", "language"):
        rename((), f"tools.media.audio.{key}", f"messages.transcription.{key}")
    lists = (table_at(media, "audio").get("models"), media.get("models"))
    rows = [table_at(row) for rows in lists if isinstance(rows, list) for row in rows]
    unmarked = "audio" if isinstance(lists[0], list) else ""
    first = next((row for row in rows if "audio" in str(row.get("capabilities", unmarked))), None)
    if first and not table_at(rename.data, "messages", "transcription").keys() & {"provider", "baseUrl"}:
        old = "tools.media.audio.models" if isinstance(lists[0], list) else "tools.media.models"
        rename((), old, "messages.transcription.provider", first.get("provider") or "local")
    if media.get("audio") == {}:
        del media["audio"]
    if table_at(rename.data, "tools").get("media") == {}:
        del rename.data["tools"]["media"]


def _tts(rename: _Renamer, at: KeyPath) -> None:
    rename(at, "enabled", "auto", "always" if table_at(rename.data, *at).get("enabled") else "off")
    rename(at, "openai", "providers.openai")
    for provider in _children(rename.data, *at, "providers"):
        for old in ("voice", "voiceId", "speakerVoiceId"):
            rename(provider, old, "speakerVoice", quietly=True)
        rename(provider, "modelId", "model", quietly=True)
        rename(provider, "extra_body", "extraBody", quietly=True)


def _imap_plugin(rename: _Renamer) -> None:
    entries = table_at(rename.data, "plugins", "entries")
    if "imap" not in entries:
        return
    rename((), "plugins.entries.imap.config.accounts", "hooks.imap.accounts", quietly=True)
    rename((), "plugins.entries.imap.enabled", "hooks.imap.enabled", quietly=True)
    if entries["imap"] in ({}, {"config": {}}):
        del entries["imap"]
    if rename.data["plugins"] == {"entries": {}}:
        del rename.data["plugins"]


def _tools(rename: _Renamer) -> None:
    provider = table_at(rename.data, "tools", "web", "search").get("provider")
    for name in ("brave", "searxng"):
        settings = f"plugins.entries.{name}.config.webSearch"
        if provider in (name, None) and (given := table_at(rename.data, *settings.split("."))):
            provider = name
            for key in {"apiKey", "baseUrl"} & given.keys():
                rename((), f"{settings}.{key}", f"tools.web.search.{key}")
    rename(("browser", "ssrfPolicy"), "allowPrivateNetwork", "dangerouslyAllowPrivateNetwork")
    for server in _children(rename.data, "mcp", "servers"):
        rename(server, "type", "transport", quietly=True)
        rename(server, "workingDirectory", "cwd")
        rename(server, "disabled", "enabled", not table_at(rename.data, *server).get("disabled"), quietly=True)


def _agent(rename: _Renamer, at: KeyPath) -> None:
    rename(at, "memorySearch", "memory.search")
    rename(at, "imageGenerationModel", "mediaModels.image")
    _tts(rename, (*at, "tts"))
    rename(at, "tools.exec.timeoutSec", "tools.exec.timeoutSeconds")
    per_session = table_at(rename.data, *at, "sandbox").get("perSession")
    rename(at, "sandbox.perSession", "sandbox.scope", "session" if per_session else "shared")


def _account(rename: _Renamer, at: KeyPath) -> None:
    account = table_at(rename.data, *at)
    rename(at, "heartbeat", "heartbeatVisibility")
    rename(at, "dm.policy", "dmPolicy")
    rename(at, "dm.allowFrom", "allowFrom")
    if account.get("dm") == {}:
        del account["dm"]
    rename(at, "streamMode", "streaming.mode")
    if at[1] == "matrix":
        _matrix(rename, at)


def _matrix(rename: _Renamer, at: KeyPath) -> None:
    account = table_at(rename.data, *at)
    rename(at, "rooms", "groups")
    for room in _children(rename.data, *at, "groups"):
        rename(room, "allow", "enabled")
        rename(room, "autoReply", "requireMention", not table_at(rename.data, *room).get("autoReply"))
    if account.get("threadReplies") == "always":
        rename(at, "threadReplies", "replyToModeByChatType.channel", "all", quietly=True)
    elif account.get("threadReplies") == "inbound":  # what happens anyway
        del account["threadReplies"]


def _read_roster(agents: dict[str, Any], report: ConfigReport) -> None:
    """Both shapes of the roster become `entries`, under the ids that session keys use."""
    listed = agents.pop("list", None)
    rows: list[tuple[KeyPath, Any, Any]] = []
    if "entries" in agents:
        if listed is not None:
            report.warn(("agents", "list"), "is ignored, because agents.entries is set.")
        if not isinstance(agents["entries"], dict):
            return
        rows = [(("agents", "entries", name), name, entry) for name, entry in agents["entries"].items()]
    elif isinstance(listed, list):
        rows = [(("agents", "list", n), table_at(entry).pop("id", None), entry) for n, entry in enumerate(listed)]
    elif listed is not None:
        report.error(("agents", "list"), "must be a list of agents, each with an id.")
    entries: dict[str, Any] = {}
    for path, name, entry in rows:
        agent_id = normal_id(str(name)) if isinstance(name, str | int) else ""
        if not agent_id:
            report.error(path, 'needs an id of Latin letters, digits, "-" or "_". Any other name goes in "name".')
        elif agent_id in entries:
            report.error(path, f'has the id "{agent_id}", which another agent has too. Ids ignore case.')
        else:
            entries[agent_id] = entry
            report.moved.append((("agents", "entries", agent_id), path))
    if rows:
        agents["entries"] = entries
