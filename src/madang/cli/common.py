"""What most commands share: options, command classes, the config and the store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from inspect import iscoroutinefunction
from typing import Any

import click

from madang.cli.output import tell
from madang.config.home import Home
from madang.config.report import ConfigError
from madang.config.running.last_good import config_in_force, config_on_disk
from madang.config.running.pidfile import presence
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.store import Store, open_store

_tell_once = cache(tell)


def _agent_ids(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    try:
        config, _fault = config_in_force(Home.from_env())
        return [agent for agent in config.agent_ids if agent.startswith(typed)]
    except MadangError:
        return []


agent_option = click.option(
    "--agent", "agent_id", metavar="ID", shell_complete=_agent_ids, help="The agent. Default: the default agent."
)
session_option = click.option(
    "--session", metavar="NAME", help="A session's name or whole key. Default: the agent's main session."
)


class AsyncCommand(click.Command):
    """A command whose function may be an `async def`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if iscoroutinefunction(function := self.callback):
            self.callback = lambda **given: asyncio.run(function(**given))


class CommandGroup(click.Group):
    """A group whose commands may be `async def`."""

    command_class = AsyncCommand


class ListByDefault(CommandGroup):
    """A command group that runs `list` when no subcommand is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and (args[0] in ctx.help_option_names or not args[0].startswith("-"))
        return super().parse_args(ctx, args if named else ["list", *args])


def current_config(home: Home | None = None) -> Config:
    """While the config on disk is broken, this is the one that a running gateway has kept."""
    config, fault = config_in_force(home or Home.from_env())
    if fault:
        _tell_once(f"warning: The config on disk is broken. The gateway runs on its last good one.\n{fault}")
    return config


def checked_config() -> Config:
    """The config on disk and no other, for a command that checks it, edits it or starts a process from it."""
    return config_on_disk(Home.from_env())


def warn_of_broken_config(home: Home) -> None:
    """For a command that needs nothing but the running gateway."""
    if presence(home):
        with suppress(ConfigError):
            current_config(home)


@asynccontextmanager
async def stored_state() -> AsyncIterator[tuple[Config, Store]]:
    """The config and the store, whether or not a gateway is running."""
    config = current_config()
    async with open_store(config) as store:
        yield config, store


def gateway_is_up() -> bool:
    """On this machine. A command that hosts its own turns does not count: it runs no channels or jobs."""
    host = presence(Home.from_env())
    return bool(host and host.role == "gateway")
