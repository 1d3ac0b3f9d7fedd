"""A run's rights as plain data, for `madang explain` and for the preview of a planned run."""

from collections.abc import Sequence

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.runs import Run
from madang.permissions.policy import Rights
from madang.permissions.settings import agents_of, exec_settings
from madang.permissions.shell.elevation import level_of
from madang.permissions.shell.exec_policy import mode_of
from madang.permissions.shell.sandbox import backend_of

_STRICTEST_FIRST = ("deny", "allowlist", "always", "ask", "full")


def describe(config: Config, run: Run, rights: Rights, tools: Sequence[str]) -> Json:
    modes = [mode_of(exec_settings(config, agent)) for agent in agents_of(run.session, run.authority)]
    allowed = rights.permitted(tools)
    return {
        "standing": rights.standing,
        "allowed": allowed,
        "refused": sorted(set(tools).difference(allowed)),
        "limitedBy": [layer.setting for layer in rights.layers],
        "exec": "deny" if rights.refusal("exec") else min(modes, key=_STRICTEST_FIRST.index),
        "sandbox": backend_of(rights.sandbox) if rights.sandbox else "off",
        "elevated": level_of(config, run) if rights.sandbox else "off",
    }
