"""Rights, approvals, the shell and its sandbox, secret masking and the loop guards."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from madang.app.parts import Parts
from madang.core.commands import ChatCommand
from madang.core.identity import Destination
from madang.core.messages import ToolResult
from madang.core.runs import Run
from madang.core.tools import Tool, ToolContext
from madang.core.turn import Turn
from madang.memory.scope import MemoryScope, memory_places
from madang.permissions.approvals import Approvals
from madang.permissions.environment import AgentVariables
from madang.permissions.guard import PermissionGuard
from madang.permissions.loops import LoopGuard
from madang.permissions.resolver import RightsResolver
from madang.permissions.secrets import masked_logs, masked_result, secrets_in
from madang.permissions.shell.elevation import elevated_command
from madang.permissions.shell.sandbox import SandboxView
from madang.store.approvals import ApprovalStore
from madang.store.commands import RunningCommands
from madang.tools.own_tools import check_own_tool
from madang.tools.shell.registry import ProcessRegistry
from madang.tools.shell.runner import Shell
from madang.tools.shell.tools import ShellTools


def install(parts: Parts) -> None:
    _mask_secrets(parts)
    extensions = parts.extensions
    guard = parts.shared(guard_of)
    loops = LoopGuard(parts.config)
    registry = parts.shared(_registry)
    calls = parts.shared(_calls)

    async def tools(_: Run) -> Sequence[Tool]:
        return calls.tools

    @asynccontextmanager
    async def asking_last() -> AsyncIterator[None]:
        # Added once every feature is installed, so that nobody is asked about a call that another gate refuses.
        extensions.tool_gates += [check_own_tool, guard.check_approval]
        yield

    extensions.env_sources.append(parts.shared(_variables))
    extensions.tool_sources.append(tools)
    extensions.tool_filters.insert(0, guard.shown)
    extensions.request_filters.append(guard.for_model)
    extensions.tool_gates[:0] = [loops.gate, guard.check_rights]
    extensions.path_roots.append(guard.scratch_roots)
    extensions.path_guards.append(guard.check_path)
    extensions.before_model.insert(0, loops.before_model)
    extensions.reply_guards.append(loops.watch_reply)
    extensions.on_stop.append(registry.stop)
    if parts.role != "gateway":
        parts.bus.listen(registry.on_event)
    parts.resources += [asking_last, registry.open]
    approve = parts.shared(approvals_of).command
    elevate = partial(elevated_command, parts.config, parts.store.sessions)
    extensions.commands += [
        ChatCommand("approve", "Answer an approval: ID, then once, always or deny", approve, owner_only=True),
        ChatCommand("elevated", "Let commands leave the sandbox: off, on, ask or full", elevate, ("elev",)),
    ]


def approvals_of(parts: Parts) -> Approvals:
    store = ApprovalStore(parts.store.db)
    owners = partial(owner_chats, parts)
    return Approvals(parts.config, store, parts.clock, parts.runtime, parts.extensions.mask, owners)


def shell_of(parts: Parts) -> Shell:
    def view(run: Run) -> SandboxView:
        reader = MemoryScope(parts.config.current, run.agent.id, run.authority.audience)
        memory = memory_places(reader.workspace)
        readable = _offered(parts, run)
        sandbox = rights(run).sandbox
        if sandbox and sandbox.workspace_access != "none":
            readable += [folder for source in parts.extensions.working_folders for folder in source(run)]
        return SandboxView(readable, [real for path in memory if reader.refusal(real := path.resolve())])

    rights = parts.shared(_rights)
    approvals = parts.shared(approvals_of)
    return Shell(parts.config, rights, approvals, parts.shared(_variables), parts.extensions.mask, view)


def guard_of(parts: Parts) -> PermissionGuard:
    rights = parts.shared(_rights)
    approvals = parts.shared(approvals_of)
    return PermissionGuard(parts.config, rights, approvals, parts.shared(_calls).gate, partial(_offered, parts))


async def owner_chats(parts: Parts, agent: str) -> Sequence[Destination]:
    def find() -> Sequence[Destination]:
        from madang.channels.outbound.targets import owner_destinations

        return owner_destinations(parts.config.current, agent)

    return await asyncio.to_thread(find)


def _rights(parts: Parts) -> RightsResolver:
    return RightsResolver(parts.config)


def _variables(parts: Parts) -> AgentVariables:
    return AgentVariables(parts.config, parts.extensions.mask)


def _registry(parts: Parts) -> ProcessRegistry:
    return ProcessRegistry(parts.runtime, RunningCommands(parts.store.db, parts.clock))


def _calls(parts: Parts) -> ShellTools:
    return ShellTools(parts.config, parts.shared(shell_of), parts.shared(_registry), parts.shared(approvals_of))


def _offered(parts: Parts, run: Run) -> list[Path]:
    """The folders that other features let the run read, such as those of its skills."""
    scratch = parts.shared(guard_of).scratch_roots
    return [root for source in parts.extensions.path_roots if source != scratch for root in source(run, "read")]


def _mask_secrets(parts: Parts) -> None:
    mask = parts.extensions.mask

    async def learn(turn: Turn) -> None:
        mask.learn(secrets_in(turn.env))

    async def learn_all(*_: object) -> None:
        await parts.shared(_variables).learn_all()

    async def hide(_: ToolContext, result: ToolResult) -> ToolResult:
        return masked_result(mask, result)

    mask.learn(parts.config.current.secrets)
    parts.config.listen(lambda config: mask.learn(config.secrets))
    parts.extensions.turn_starts.insert(0, learn)
    parts.extensions.tool_gates.append(learn_all)  # any tool can meet the secret of an agent that has had no turn
    parts.extensions.result_filters.insert(0, hide)  # before any filter that keeps a copy
    parts.resources.insert(0, partial(masked_logs, mask))
