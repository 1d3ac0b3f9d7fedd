"""Show the lifecycle hooks, and the state of webhooks and mail triggers."""

import click

from madang.cli.common import CommandGroup, gateway_is_up, stored_state
from madang.cli.output import json_option, print_json, tell, wants_json, when
from madang.hooks.status import lifecycle_status
from madang.permissions.approvals import visible
from madang.triggers.status import mail_status, webhook_status

command = CommandGroup("hooks", help=__doc__)


@command.command("list")
@click.option("--agent", "agent_id", metavar="ID", help="Only the hooks that this agent sees.")
@json_option
async def listing(agent_id: str | None) -> None:
    """Show each lifecycle hook, why it cannot run, and its last failure."""
    async with stored_state() as (config, store):
        hooks = await lifecycle_status(config, store.records, config.agent(agent_id).id if agent_id else None)
    if wants_json():
        print_json({"hooks": hooks})
        return
    if not hooks:
        tell(f"There are no hooks. Each is a folder with a HOOK.md in {config.home.path / 'hooks'}.")
    for it in hooks:
        click.echo(visible(f"{it['name']}  {it['state']}  {', '.join(it['events'])}\n  {it['location']}"))
        for line in filter(None, (it["reason"], *it["warnings"])):
            click.echo(visible(f"  {line}"))
        if failure := it["lastFailure"]:
            click.echo(visible(f"  Last failed {when(failure['at'])}, on {failure['event']}: {failure['error']}"))


@command.command()
@json_option
async def status() -> None:
    """Show the webhook routes, each mailbox, and the mail that started no run."""
    async with stored_state() as (config, store):
        webhooks = webhook_status(config)
        mail = await mail_status(config, store.records)
    running = gateway_is_up()
    if wants_json():
        print_json({"gatewayRunning": running, "webhooks": webhooks, "mail": mail})
        return
    if not running:
        tell("No gateway is running here, so this is how things stood when one last did.")
    click.echo(f"Webhooks: {webhooks['problem'] or ', '.join(webhooks['routes']) or 'off (hooks.enabled)'}")
    for box in mail:
        click.echo(visible(f"hooks.{box['name']}: {box['state']}, {when(box['at'])}. {box['problem'] or ''}".strip()))
        for it in box["refused"]:
            click.echo(visible(f'  {when(it["at"])}  {it["from"]}  "{it["subject"]}" started no run: {it["reason"]}.'))
