"""`session_status`: what `/status` and `/model` do, for the agent itself."""

from datetime import datetime
from typing import Annotated

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.extensions import Extensions
from madang.core.tools import ToolContext, ToolError, Toolset
from madang.tools.define import tool


class StatusTool(Toolset):
    """The `session_status` tool."""

    def __init__(self, config: LiveConfig, clock: Clock, extensions: Extensions) -> None:
        self._config = config
        self._clock = clock
        self._extensions = extensions

    @tool(group="sessions", effects=[], repeatable=True, deferred=True)
    async def session_status(
        self, ctx: ToolContext, session_key: str = "", model: Annotated[str, "Switch to this model, or `default`"] = ""
    ) -> str:
        """Show the current date and time, and this session's model, context use and cost."""
        session = ctx.run.session
        if session_key not in ("", "current", str(session), session.rest):
            raise ToolError(f"Only this session, {session}, can be shown. Leave sessionKey out.")
        switched = [f"{await self._ask(ctx, 'model', model)} That counts from the next turn."] if model else []
        zone = self._config.current.timezone(session.agent)
        now = datetime.fromtimestamp(self._clock.now(), zone)
        return "\n".join([*switched, f"- Time: {now:%A %Y-%m-%d %H:%M %z} ({zone})", await self._ask(ctx, "status")])

    async def _ask(self, ctx: ToolContext, name: str, rest: str = "") -> str:
        command = next(command for command in self._extensions.commands if command.name == name)
        return str(await command.handle(ctx.run.input, rest))
