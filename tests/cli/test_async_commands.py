import inspect

import click

from madang.cli.main import cli


def commands_in(group, path="madang"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield f"{path} {name}", command
        if isinstance(command, click.Group):
            yield from commands_in(command, f"{path} {name}")


def test_no_command_is_a_coroutine_that_nothing_would_run():
    commands = dict(commands_in(cli))
    assert "madang sessions show" in commands
    assert [name for name, command in commands.items() if inspect.iscoroutinefunction(command.callback)] == []
