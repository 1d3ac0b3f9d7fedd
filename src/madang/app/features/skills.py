"""Skills: the catalogue, each message's best fits, their folders and variables, and their chat commands."""

import asyncio

from aiohttp import web

from madang.app.parts import Parts
from madang.core.commands import ChatCommand
from madang.skills.commands import BACKEND, SkillCommands
from madang.skills.prompt import SkillPrompt
from madang.skills.report import report_on
from madang.web.server import reply


def install(parts: Parts) -> None:
    extensions = parts.extensions
    offer = SkillPrompt(parts.config)
    commands = SkillCommands(offer, extensions)
    extensions.preambles.append(offer.preamble)
    extensions.sections.insert(0, offer.sections)  # it changes less often than notes do, so it stays in the cache
    extensions.env_sources.append(offer.variables)
    extensions.tool_sources.append(offer.tools)
    extensions.turn_starts.append(offer.record)
    extensions.path_roots.append(offer.folders)
    extensions.result_filters.append(offer.fill_in_folder)
    extensions.commands.append(ChatCommand("skill", "List the skills, or use one by name", commands.skill, ("skills",)))
    extensions.command_sources.append(commands.source)
    extensions.backends[BACKEND] = commands

    async def check(request: web.Request) -> web.Response:
        await parts.config.refresh()
        config = parts.config.current
        agent_id = config.agent(request.query.get("agent")).id
        return reply(await asyncio.to_thread(report_on, config, agent_id, await offer.current(agent_id)))

    parts.routes.append(web.get("/api/skills", check))
