"""Finds the command and turns a user's mistake into one line and an exit code."""

import gc
import json
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import click
from click.shell_completion import CompletionItem

from madang import __version__
from madang.cli.terminal import guard_output
from madang.core.errors import MadangError

_COMMANDS = Path(__file__).with_name("commands")


class LazyGroup(click.Group):
    """The top-level command, which imports a subcommand only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem.rstrip("_") for path in _COMMANDS.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return cast(click.Command, import_module(f"madang.cli.commands.{_source(cmd_name).stem}").command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in self.list_commands(ctx)])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = (name for name in self.list_commands(ctx) if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=_summary(name)) for name in names] + options

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (MadangError, OSError) as error:
            if ctx.meta.get("json"):
                click.echo(json.dumps({"ok": False, "error": str(error)}, ensure_ascii=False))
            raise click.ClickException(str(error)) from None


def _summary(name: str) -> str:
    # Reading a first line, and importing nothing, keeps --help and Tab quick.
    with _source(name).open(encoding="utf-8") as file:
        return file.readline().strip().strip('"')


def _source(name: str) -> Path:
    path = _COMMANDS / f"{name}.py"
    return path if path.exists() else _COMMANDS / f"{name}_.py"  # a keyword, such as `import`


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="madang")
def cli() -> None:
    """A household of personal AI agents."""


def main() -> None:
    guard_output()
    # Imports make many objects and little garbage, and at exit none of it is worth collecting.
    gc.set_threshold(400_000)
    try:
        cli(prog_name="madang")
    finally:
        gc.freeze()
