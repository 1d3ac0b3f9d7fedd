"""What the shell needs to know of the guard's rules: which files steer, and whom the requester named."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from madang.config.live import LiveConfig
from madang.core.runs import Run
from madang.core.tools import ToolContext
from madang.guard.known import Known
from madang.guard.links import Links
from madang.guard.steering import steers
from madang.hooks.catalogue import hook_places
from madang.permissions.steering import IN_WORKSPACE
from madang.personas.loader import PARTS, places
from madang.provenance.context import ContextMarks
from madang.skills.discovery import roots_of


@dataclass(frozen=True, slots=True)
class GuardedCommands:
    """The shell's `CommandRules`."""

    _config: LiveConfig

    def steering_places(self, run: Run) -> Sequence[Path]:
        """Every agent's, as one agent's `cwd` can hold another's skills or persona documents."""
        config = self._config.current
        found = [config.path(config.hooks.transforms_dir), *(place for place, _ in hook_places(config, None))]
        found += [run.agent.workspace / name for name in IN_WORKSPACE]
        for agent in config.agent_ids:
            found += [root.path for root in roots_of(config, agent)]
            found += [place for part in PARTS for place in places(config, agent, part)]
        return list(dict.fromkeys(found))

    def steers(self, run: Run, path: Path) -> bool:
        return steers(self._config.current, run.agent, path)

    def unnamed(self, ctx: ToolContext, marks: ContextMarks, addresses: Sequence[str]) -> list[str]:
        known = Known(ctx, marks, self._config.current.guard)
        links = Links(known)
        return [it for it in addresses if (links.sending(it) if "://" in it else not known.names(it))]
