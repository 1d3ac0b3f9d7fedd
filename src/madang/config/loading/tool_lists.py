"""Warns of entries that match nothing. A misspelt deny would otherwise leave a tool open without a word."""

from collections.abc import Iterator, Sequence
from functools import partial

from madang.config.keys import KeyPath
from madang.config.openclaw.tools import OPENCLAW_TOOLS
from madang.config.openclaw.vocabulary import near_miss, suggestion
from madang.config.schema.tools import ToolLists, ToolSettings
from madang.config.snapshot import Config
from madang.config.tool_inventory import inventory


def check_tool_lists(config: Config) -> None:
    report = config.loaded.report
    for at, tools in _blocks(config):
        for index, entry in enumerate(tools.trusted):
            if problem := _sender_problem(config, entry.strip()):
                report.warn((*at, "trusted", index), problem)
    report.slow_checks.append(partial(_check_names, config))


def _check_names(config: Config) -> None:
    for path, names in tool_lists(config):
        for index, name in enumerate(names):
            if problem := tool_name_problem(name):
                config.loaded.report.warn((*path, index), problem)


def tool_lists(config: Config) -> Iterator[tuple[KeyPath, Sequence[str]]]:
    yield ("approvals", "tools"), config.approvals.tools
    for at, tools in _blocks(config):
        for steps, lists in _lists_in(tools):
            keys = {"allow": lists.allow or (), "alsoAllow": lists.also_allow, "deny": lists.deny}
            yield from (((*at, *steps, key), names) for key, names in keys.items())


def _blocks(config: Config) -> Iterator[tuple[KeyPath, ToolSettings]]:
    yield ("tools",), config.tools
    yield ("agents", "defaults", "tools"), config.agents.defaults.tools
    for agent in config.agent_ids:
        yield ("agents", "entries", agent, "tools"), config.entry(agent).tools


def _lists_in(tools: ToolSettings) -> Iterator[tuple[KeyPath, ToolLists]]:
    yield (), tools
    yield ("outside",), tools.outside
    yield ("sandbox", "tools"), tools.sandbox.tools
    yield from ((("byProvider", name), lists) for name, lists in tools.by_provider.items())
    yield from ((("toolsBySender", name), lists) for name, lists in tools.tools_by_sender.items())


def tool_name_problem(name: str) -> str | None:
    name = name.strip().lower()
    groups = sorted(inventory().groups)
    tools = [*inventory().tools, *(known for known in OPENCLAW_TOOLS if "*" not in known)]
    if name in groups or name in tools or "*" in name or "__" in name:
        return None
    if name.startswith("group:"):
        return f"is {name}, which is not a group of tools and matches nothing.{suggestion(name, groups)}"
    # The plugin may be installed on another machine, so only a name that is very near a known one is suspect.
    meant = near_miss(name, tools)
    return f'is {name}, which is not a built-in tool. Did you mean "{meant}"?' if meant else None


def _sender_problem(config: Config, entry: str) -> str | None:
    kind, _, name = entry.partition(":")
    if kind.lower() == "accessgroup":
        return None if name in config.access_groups else f"trusts nobody, as {name} is not in accessGroups."
    if not name or name.endswith("*"):
        return "does not name one person on one channel, so it trusts nobody. Write <channel>:<id>."
    return None
