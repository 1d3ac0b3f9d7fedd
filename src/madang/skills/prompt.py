"""Offers an agent's skills in each turn, as they are on disk when the turn begins."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

from madang.config.live import LiveConfig
from madang.config.snapshot import Config
from madang.core.caches import remember
from madang.core.identity import Authority, ToolLimit
from madang.core.messages import AssistantMessage, Entry, Text, ToolResult, UserMessage, text_of
from madang.core.outside import without_outside
from madang.core.runs import Input, Run
from madang.core.tools import Access, Tool, ToolContext, ToolError
from madang.core.turn import PromptSection, Turn
from madang.permissions.policy import rights_of
from madang.permissions.settings import exec_settings, sandbox_of
from madang.skills.catalogue import MAX_FITS, SEARCH_TOOL, entry, fits_note
from madang.skills.registry import SkillRegistry
from madang.skills.skill import FOLDER_MARK, Skill, with_folder
from madang.skills.skill_set import SkillSet
from madang.tools.define import tool

_REMEMBERED = 256
_MAX_REFERENCES = 8
_REFERENCE = re.compile(r"(?<![\w$\\])\$([a-z0-9][a-z0-9_-]*|[가-힣][\w-]*)")


def shelf_of(library: SkillRegistry, config: Config, agent_id: str) -> SkillSet:
    """Blocks on the disk."""
    return library.shelf(config, agent_id, [config.path(path) for path in exec_settings(config, agent_id).path_prepend])


@dataclass(slots=True)
class _Begun:
    """What one attempt at a run has learnt, so that it looks at the disk once."""

    attempt: Run
    shelf: SkillSet
    unreadable: str | None  # why the run cannot open a skill's file
    fits: list[str] = field(default_factory=list)


class SkillPrompt:
    """Adds an agent's skills to its turns."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._library = SkillRegistry()
        self._shelves: dict[tuple[str, tuple[ToolLimit, ...]], SkillSet] = {}
        self._begun: dict[str, _Begun] = {}

    async def current(self, agent_id: str, authority: Authority | None = None) -> SkillSet:
        """The agent's skills, as far as that authority leaves them."""
        limits = _limits(authority) if authority else ()

        def look(config: Config) -> SkillSet:
            shelf = shelf_of(self._library, config, agent_id).within(limits)
            if shelf.budget and not shelf.catalogue.whole:
                _ = shelf.search  # built here, off the event loop
            return shelf

        config = self._config.current
        shelf = self._shelves.get((agent_id, limits))
        if shelf is None or shelf is not self._library.plainly_unchanged(config, agent_id):
            shelf = await asyncio.to_thread(look, config)
        remember(self._shelves, (agent_id, limits), shelf, _REMEMBERED)
        return shelf

    async def preamble(self, run: Run, input: Input, history: Sequence[Entry]) -> str:
        shelf, begun = await self._begin(run, look_again=input.source_id != run.input.source_id)
        if begun.unreadable or "skill" in input.data:
            return ""
        notes = []
        room = shelf.catalogue.room
        if named := [] if input.authority.origin == "outside" else _referenced(shelf, without_outside(input.text)):
            notes.append("\n".join(["The message names these skills. Read and follow them:", *map(entry, named)]))
            room -= len(notes[0]) + 1
        if not shelf.catalogue.whole and _has_catalogue(run, shelf):
            best = [skill for skill in shelf.search.best(input.text, MAX_FITS) if skill not in named]
            earlier = "\n".join(item.preamble for item in history if isinstance(item, UserMessage))
            note, fits = fits_note(best, room, earlier)
            notes.append(note)
            named += fits
        begun.fits += [skill.name for skill in named]
        return "\n".join(filter(None, notes))

    async def sections(self, run: Run) -> Sequence[PromptSection]:
        shelf, begun = await self._begin(run)
        shown = shelf.catalogue.text and not begun.unreadable and _has_catalogue(run, shelf)
        return [PromptSection("skills", shelf.catalogue.text)] if shown else ()

    async def variables(self, run: Run) -> Mapping[str, str]:
        shelf, _ = await self._begin(run)
        return {} if not shelf.env or sandbox_of(self._config.current, run.session, run.authority) else shelf.env

    async def tools(self, run: Run) -> Sequence[Tool]:
        shelf, begun = await self._begin(run)
        if begun.unreadable or not shelf.offered or not shelf.budget:
            return ()
        return () if shelf.catalogue.whole and _has_catalogue(run, shelf) else [self._search_tool]

    async def record(self, turn: Turn) -> None:
        shelf, begun = await self._begin(turn.run)
        self._begun.pop(turn.run.id, None)  # the turn is set up
        if shelf.standings and not turn.run.input.options.backend:
            turn.record(
                "skills",
                available=len(shelf.offered),
                catalogue=_describe(turn.run, shelf, begun),
                command=turn.run.input.data.get("skill"),
                withMessage=begun.fits,
                limitedBy=[limit.reason for limit in shelf.gate.limits],
                notOffered=len(shelf.standings) - len(shelf.offered),
            )

    def folders(self, run: Run, access: Access) -> Sequence[Path]:
        shelf = self._shelves.get((run.agent.id, _limits(run.authority)))
        return shelf.folders if shelf and access == "read" else ()

    async def fill_in_folder(self, ctx: ToolContext, result: ToolResult) -> ToolResult:
        """Puts the skill's folder in place of `{baseDir}` in what the model reads from a skill's Markdown."""
        text = text_of(result.content) if result.name == "read" and not result.is_error else ""
        if not FOLDER_MARK.search(text) or not (skill := await self._being_read(ctx)):
            return result
        note = "[The skill's folder is shown where the file has a placeholder for it.]"
        return replace(result, content=(Text(f"{with_folder(text, skill)}\n{note}"),))

    async def _being_read(self, ctx: ToolContext) -> Skill | None:
        replies = (item for item in reversed(ctx.history) if isinstance(item, AssistantMessage))
        call = next((call for reply in replies for call in reply.calls if call.id == ctx.call_id), None)
        shelf = self._shelves.get((ctx.run.agent.id, _limits(ctx.run.authority)))
        if call and shelf:
            with suppress(ToolError):
                path = await asyncio.to_thread(ctx.resolve, str(call.arguments.get("path", "")), "read")
                around = {*path.parents} if path.suffix.lower() == ".md" else set()
                found = (standing.found for standing in shelf.standings if standing.state == "ready")
                return next((it.skill for it in found if it.real == path or it.real_folder in around), None)
        return None

    async def _begin(self, run: Run, *, look_again: bool = False) -> tuple[SkillSet, _Begun]:
        begun = self._begun.get(run.id)
        if begun is None or begun.attempt is not run:
            rights = rights_of(self._config.current, run.session, run.authority)
            shelf = await self.current(run.agent.id, run.authority)
            begun = _Begun(run, shelf, rights.refusal("read"))
            remember(self._begun, run.id, begun, _REMEMBERED)
        elif look_again:
            begun.shelf = await self.current(run.agent.id, run.authority)
        return begun.shelf, begun

    @cached_property
    def _search_tool(self) -> Tool:
        @tool(SEARCH_TOOL, repeatable=True)
        async def search(ctx: ToolContext, query: Annotated[str, "A skill's name, or keywords for the task"]) -> str:
            """Find skills, with their descriptions and locations."""
            shelf = await self.current(ctx.run.agent.id, ctx.run.authority)
            found = await asyncio.to_thread(lambda: shelf.search.best(query, MAX_FITS))
            return "\n".join(map(entry, found)) or "No skill matches. Try other words, or another language."

        return search


def _limits(authority: Authority) -> tuple[ToolLimit, ...]:
    return tuple(limit for limit in authority.limits if limit.skills is not None)


def _has_catalogue(run: Run, shelf: SkillSet) -> bool:
    options = run.input.options
    return bool(shelf.budget) and options.prompt != "none" and not options.backend


def _referenced(shelf: SkillSet, text: str) -> list[Skill]:
    """The skills that the text names as `$name`."""
    standings = filter(None, map(shelf.get, _REFERENCE.findall(text) if "$" in text else ()))
    usable = dict.fromkeys(it.skill for it in standings if it.state == "ready" and it.skill.for_user)
    return list(usable)[:_MAX_REFERENCES]


def _describe(run: Run, shelf: SkillSet, begun: _Begun) -> str:
    if begun.unreadable:
        return f"left out, as no skill could be opened: {begun.unreadable}"
    if not _has_catalogue(run, shelf):
        return "left out of this run's prompt"
    if shelf.catalogue.whole:
        return "whole"
    return f"short, as all descriptions exceed maxSkillsPromptChars; it names {len(shelf.catalogue.lines):,}"
