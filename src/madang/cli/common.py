"""What most commands share: the config, the store, and the two kinds of output."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import cache, wraps
from typing import Any, ParamSpec

import click

from madang.config.home import Home
from madang.config.report import ConfigError
from madang.config.running.last_good import config_in_force, config_on_disk
from madang.config.running.pidfile import presence
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.core.printable import printable
from madang.store import Store, open_store

P = ParamSpec("P")


def _remember_json(ctx: click.Context, _: click.Parameter, value: bool) -> bool:
    ctx.meta["json"] = value
    return value


def _agent_ids(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    try:
        config, _fault = config_in_force(Home.from_env())
        return [agent for agent in config.agent_ids if agent.startswith(typed)]
    except MadangError:
        return []


json_option = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print JSON alone.")
agent_option = click.option(
    "--agent", "agent_id", metavar="ID", shell_complete=_agent_ids, help="The agent. Default: the default agent."
)
session_option = click.option(
    "--session", metavar="NAME", help="A session's name or whole key. Default: the agent's main session."
)


class ListByDefault(click.Group):
    """A command group that runs `list` when no subcommand is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and (args[0] in ctx.help_option_names or not args[0].startswith("-"))
        return super().parse_args(ctx, args if named else ["list", *args])


def coroutine(function: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Lets a click command be an `async def`."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(function(*args, **kwargs))

    return run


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


def print_json(value: object) -> None:
    click.echo(json.dumps(value, ensure_ascii=False, indent=2, default=str))


def tell(message: str) -> None:
    """A message for the person, kept out of what a script reads."""
    click.echo(message, err=True)


_tell_once = cache(tell)


def when(moment: float | None) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S") if moment else "-"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from wcwidth import ljust, width

    lines = [list(header), *([printable(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(ljust, line, widths)).rstrip())
