"""Give a heartbeat an event, pause it, or see its last run."""

import click

from madang.cli.commands import cron
from madang.cli.common import agent_option, current_config
from madang.cli.output import json_option
from madang.triggers.cron.builtin_jobs import heartbeat_id

command = click.Group("system", help=f"{__doc__} OpenClaw's names for parts of `cron`.")


@command.command()
@click.option("--text", required=True)
@click.option("--mode", type=click.Choice(["now", "next-heartbeat"]), default="next-heartbeat", show_default=True)
@agent_option
@json_option
@click.pass_context
def event(ctx: click.Context, text: str, mode: str, agent_id: str | None) -> None:
    """Give an agent's heartbeat an event to act on."""
    ctx.invoke(cron.wake, text=text, mode=mode, agent_id=agent_id)


@command.command()
@click.argument("action", type=click.Choice(["last", "enable", "disable"]))
@agent_option
@json_option
@click.pass_context
def heartbeat(ctx: click.Context, action: str, agent_id: str | None) -> None:
    """Show an agent's last heartbeat, or resume or pause its heartbeats."""
    job = heartbeat_id(current_config().agent(agent_id).id)
    if action == "last":
        ctx.invoke(cron.runs, job=job, job_id=None, limit=1)
    else:
        ctx.invoke(cron.enable if action == "enable" else cron.disable, job=job)
