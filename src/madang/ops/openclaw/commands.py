"""OpenClaw keeps approved commands, and a policy of their own, outside its config. Here both are settings."""

import json

from madang.config.keys import KeyPath, normal_id, table_at
from madang.core.codec import Json
from madang.ops.openclaw.context import ImportContext
from madang.ops.openclaw.source import Tables
from madang.ops.openclaw.translation import Translation

_STRICTEST_FIRST = ("deny", "allowlist", "ask", "auto", "full")


def bring_approvals(move: ImportContext, state: Tables, translation: Translation) -> None:
    stored = next(state.rows("exec_approvals_config"), None)
    older = move.source.root / "exec-approvals.json"
    document = json.loads(stored["raw_json"]) if stored else move.source.document(older)
    agents = translation.agents()
    _apply(translation, (), table_at(document, "defaults"))
    for name, policy in table_at(document, "agents").items():
        agent = "main" if name == "default" else normal_id(name)
        if name == "*" or (agent == "main" and not agents):
            _apply(translation, (), policy)
        elif agent in agents:
            _apply(translation, agents[agent], policy)
        else:
            move.report.skip("approvals", name, "The config has no such agent.")
    # In OpenClaw the defaults also bind an agent whose config is more lenient.
    for agent, path in agents.items():
        if _mode(table_at(translation.data, *path, "tools", "exec")) and not _mode(table_at(document, "agents", agent)):
            _apply(translation, path, table_at(document, "defaults"))


def _mode(policy: Json) -> str | None:
    security = policy.get("security")
    asks = policy.get("ask") in ("on-miss", "always")
    mode = policy.get("mode") or ("ask" if security == "allowlist" and asks else security)
    return mode if mode in _STRICTEST_FIRST else None


def _apply(translation: Translation, owner: KeyPath, policy: Json) -> None:
    at = (*owner, "tools", "exec")
    written = table_at(translation.data, *at)
    configured = _mode(written) or _mode(table_at(translation.data, "tools", "exec")) or "ask"
    if (mode := _mode(policy)) and _STRICTEST_FIRST.index(mode) < _STRICTEST_FIRST.index(configured):
        translation.set((*at, "mode"), mode)
    if policy.get("ask") == "always":
        translation.set((*at, "ask"), "always")
    rules = [
        {key: rule[key] for key in ("pattern", "argPattern") if rule.get(key)}
        for rule in ({"pattern": each} if isinstance(each, str) else each for each in policy.get("allowlist") or ())
    ]
    # A pattern that starts with "=" is the digest of one whole command, which means nothing here.
    if rules := [rule for rule in rules if not rule.get("pattern", "=").startswith("=")]:
        translation.set((*at, "allowlist"), [*written.get("allowlist", ()), *rules])
