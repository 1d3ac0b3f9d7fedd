"""`agents_list`, `sessions_list` and `sessions_history`."""

import asyncio
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from madang.core.codec import Json, dumps
from madang.core.errors import MadangError
from madang.core.identity import OWNER_AUDIENCE, SessionKey
from madang.core.messages import AssistantMessage, Entry, Summary, ToolResult, UserMessage, text_of
from madang.core.runs import Run
from madang.core.tools import ToolContext, ToolError
from madang.delegation.service import DelegationTools
from madang.memory.audience_filter import Viewer, visible
from madang.personas.agent_access import may_message, may_spawn, paired, visibility
from madang.personas.loader import project_agents, read_persona
from madang.provenance.context import ContextMarks
from madang.runtime.routing import route_direct
from madang.store.delegations import SUBAGENT
from madang.tools.define import tool

_SEARCHED = 500
_MESSAGE_CHARS = 4000
Count = Annotated[int, Field(ge=1, le=200)]


class DirectoryTools(DelegationTools):
    """The tools that list agents and sessions, and read a session's history."""

    @tool(group="agents", effects=[], repeatable=True, deferred=True)
    async def agents_list(self, ctx: ToolContext) -> str:
        """List the agents that you may message or spawn."""
        config = self._config.current
        me = ctx.run.agent
        messaged = may_message(config, me.id, self._personas.of(me.id).harness)
        spawned = may_spawn(config, me.id)

        def described(agent: str) -> Json:
            facts = {"id": agent, "name": config.agent(agent).name, "message": agent in messaged}
            with suppress(MadangError):
                persona = read_persona(config, agent)
                facts |= {"description": persona.definition.description, "owns": persona.harness.owns}
            return facts | {"spawn": agent in spawned}

        def everyone() -> list[Json]:
            found = [described(agent) for agent in config.agent_ids if agent in (*messaged, *spawned)]
            borrowed = (each for each in project_agents(me) if each.name.lower() not in config.agent_ids)
            return found + [{"id": each.name, "description": each.description, "spawn": True} for each in borrowed]

        return dumps({"agents": await asyncio.to_thread(everyone)})

    @tool(group="sessions", effects=[], repeatable=True, deferred=True)
    async def sessions_list(
        self,
        ctx: ToolContext,
        agent_id: str | None = None,
        active_minutes: float | None = None,
        limit: Count = 20,
    ) -> str:
        """List the conversations that you may read, latest first."""
        run = ctx.run
        found = list[Json]()
        agent = self._config.current.agent(agent_id).id if agent_id else None
        since = self._delegations.clock.now() - active_minutes * 60 if active_minutes else 0
        children = await self._children(run)
        for session in await self._sessions.recent(agent, _SEARCHED, since):
            if len(found) < limit and self._sees(run, session.key, children) and await self._has_any(run, session.key):
                idle = round((self._delegations.clock.now() - session.updated_at) / 60)
                found.append({"sessionKey": str(session.key), "agentId": session.key.agent, "idleMinutes": idle})
        return dumps({"sessions": found})

    @tool(group="sessions", effects=[], repeatable=True, deferred=True)
    async def sessions_history(
        self,
        ctx: ToolContext,
        session_key: str,
        limit: Count = 20,
        offset: Annotated[int, Field(ge=0), "How many of the latest to skip"] = 0,
        include_tools: bool = False,
    ) -> str:
        """Read the latest messages of a conversation from sessions_list."""
        run = ctx.run
        own = None if session_key.startswith("agent:") else ctx.run.agent.id
        key = route_direct(self._config.current, own, session_key, matched_by="history").session
        if not self._sees(run, key, await self._children(run)):
            raise ToolError(
                f"Refused: {run.agent.id} may not read {key}. The owner can widen tools.sessions.visibility; "
                'for another agent it must be "all", with both in tools.agentToAgent.allow.'
            )
        ctx.marks.brings(*ContextMarks(item.entry for item in await self._sessions.window(key)).handed_on().sources)
        said = [line for entry in await self._readable(run, key) if (line := _line(entry, include_tools))]
        if not said:
            raise ToolError(f"There is nothing in {key} that may be read from this conversation.")
        return dumps({"sessionKey": str(key), "total": len(said), "messages": said[::-1][offset:][:limit][::-1]})

    async def _children(self, run: Run) -> set[SessionKey]:
        requested = await self._delegations.store.requested_by(run.session)
        return {each.target for each in requested if each.kind == SUBAGENT}

    def _sees(self, run: Run, key: SessionKey, children: set[SessionKey]) -> bool:
        config = self._config.current
        me = run.agent.id
        reach = visibility(config, me)
        if key == run.session or (key in children and reach != "self"):
            return True
        if key.agent == me:
            return reach in ("agent", "all")
        return reach == "all" and key.agent in config.agent_ids and paired(config, me, key.agent)

    async def _has_any(self, run: Run, key: SessionKey) -> bool:
        return run.authority.audience == OWNER_AUDIENCE or bool(await self._readable(run, key))

    async def _readable(self, run: Run, key: SessionKey) -> list[Entry]:
        audience = run.authority.audience
        heard = [item for item in await self._sessions.window(key) if audience in (OWNER_AUDIENCE, item.audience)]
        return visible(heard, Viewer.of(run))


def _line(entry: Entry, with_tools: bool) -> Json | None:
    if isinstance(entry, Summary):
        text = entry.text
    elif isinstance(entry, UserMessage | AssistantMessage) or (with_tools and isinstance(entry, ToolResult)):
        text = text_of(entry.content)
    else:
        return None
    cut = " [cut]" if len(text) > _MESSAGE_CHARS else ""
    role = "gateway" if isinstance(entry, UserMessage) and entry.from_gateway else entry.type
    return {"role": role, "text": text[:_MESSAGE_CHARS] + cut} if text else None
