"""Which folders a sandboxed command may read, and which it must not see."""

from madang.config.live import LiveConfig
from madang.core.extensions import Extensions
from madang.core.runs import Run
from madang.memory.scope import MemoryScope, memory_places
from madang.permissions.paths import offered_folders
from madang.permissions.resolver import RightsResolver
from madang.permissions.shell.sandbox import SandboxView


def sandbox_view(config: LiveConfig, rights: RightsResolver, extensions: Extensions, run: Run) -> SandboxView:
    readable = offered_folders(extensions, run)
    sandbox = rights(run).sandbox
    if sandbox and sandbox.workspace_access != "none":
        readable += extensions.working_folders(run)
    scope = MemoryScope(config.current, run.agent.id, run.authority.audience)
    hidden = [real for path in memory_places(scope.workspace) if scope.refusal(real := path.resolve())]
    return SandboxView(readable, hidden)
