"""Applies a run's rights: to the tools that the model is shown, to each call, and to each path."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakSet

from cachetools import LRUCache

from madang.config.live import LiveConfig
from madang.config.tool_inventory import inventory
from madang.core.codec import Json, dumps
from madang.core.messages import ToolCall
from madang.core.models import ModelInfo, ModelRequest
from madang.core.runs import Run
from madang.core.tools import Access, Tool, ToolContext, ToolError
from madang.core.turn import Turn
from madang.permissions.approvals import Approvals
from madang.permissions.names import canonical, listed
from madang.permissions.policy import kind_of
from madang.permissions.resolver import RightsResolver
from madang.permissions.settings import sandbox_of
from madang.permissions.shell.sandbox import scratch_folder
from madang.permissions.summary import describe
from madang.store.approvals import Consent, Question

_KEPT = 256
ShellGate = Callable[[ToolContext, ToolCall], Awaitable[Consent | None]]


class PermissionGuard:
    """Enforces a run's rights."""

    def __init__(
        self,
        config: LiveConfig,
        rights: RightsResolver,
        approvals: Approvals,
        shell: ShellGate,
        offered: Callable[[Run], Sequence[Path]],
    ) -> None:
        """`offered` gives the folders that other features let a run read, such as those of its skills."""
        self.rights = rights
        self._config = config
        self._approvals = approvals
        self._shell = shell
        self._offered = offered
        self._summaries: LRUCache[Hashable, Json] = LRUCache(_KEPT)
        self._recorded: WeakSet[Turn] = WeakSet()
        config.listen(lambda _: self._summaries.clear())

    def shown(self, turn: Turn, tools: Sequence[Tool]) -> Sequence[Tool]:
        run = turn.run
        names = tuple(tool.name for tool in tools)
        key = (kind_of(run.session), run.authority, run.settings.get("elevated"), names)
        if key not in self._summaries:
            self._summaries[key] = describe(self._config.current, run, self.rights(run), names)
        summary = self._summaries[key]
        if turn not in self._recorded:
            self._recorded.add(turn)
            turn.record("rights", **summary)
        refused = set(summary["refused"])
        return [tool for tool in tools if tool.name not in refused]

    def for_model(self, turn: Turn, model: ModelInfo, request: ModelRequest) -> ModelRequest:
        if not self.rights.depend_on_model(turn.run):
            return request
        rights = self.rights(turn.run, model)
        return replace(request, tools=[spec for spec in request.tools if not rights.refusal(spec.name)])

    async def check_rights(self, ctx: ToolContext, call: ToolCall) -> None:
        if reason := self.rights(ctx.run, ctx.turn.model if ctx.turn else None).refusal(call.name):
            raise ToolError(f"Refused. {reason}")

    async def check_approval(self, ctx: ToolContext, call: ToolCall) -> None:
        """Comes after every other gate, so that nobody is asked about a call that would then be refused."""
        consent = None
        if canonical(call.name) in ("exec", "process"):
            consent = await self._shell(ctx, call)
        if not consent and listed(call.name, self._config.current.approvals.tools):
            question = Question(call.name, dumps(call.arguments), reason=f"{call.name} is in approvals.tools")
            consent = await self._approvals.require(ctx.run, question)
        if consent and ctx.turn:
            ctx.turn.step("approval", id=consent.id, tool=call.name, decision=consent.decision, by=consent.by)

    def scratch_roots(self, run: Run, _: Access) -> Sequence[Path]:
        """The sandbox's own folder, which file tools share with its commands."""
        config = self._config.current
        sandbox = sandbox_of(config, run.session, run.authority)
        return [scratch_folder(config, sandbox, run.session)] if sandbox else []

    def check_path(self, run: Run, path: Path, access: Access) -> None:
        rights = self.rights(run)
        if not rights.grants and not rights.sandbox:
            return
        if access == "read" and any(path.is_relative_to(root.resolve()) for root in self._offered(run)):
            return
        needed = ["read"] if access == "read" else inventory().own_tools("writes_files")
        if all(reasons := [rights.ungranted(tool) for tool in needed]):
            raise ToolError(f"Refused, as {path} is not in a skill's folder. {reasons[0]}")
        if rights.sandbox and rights.sandbox.workspace_access not in (("ro", "rw") if access == "read" else ("rw",)):
            (scratch,) = self.scratch_roots(run, access)
            if not path.is_relative_to(scratch):
                raise ToolError(
                    f"Refused: this session is sandboxed and may not {access} {path}. Use the folder {scratch}."
                    f" The owner can change sandbox.workspaceAccess, now {rights.sandbox.workspace_access}."
                )
