"""List, show and cancel background work: jobs, webhooks, mail, flows and sub-agents."""

from collections.abc import Iterable, Sequence

import click

from madang.cli.client import running_gateway
from madang.cli.common import ListByDefault, coroutine, json_option, print_json, print_table, stored_state, tell, when
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.identity import SessionKey
from madang.permissions.approvals import visible
from madang.tasks import STATES, TaskLedger

command = ListByDefault("tasks", help=__doc__)


@command.command("list")
@click.option("--kind", "--runtime", help="Such as cron, hook, mail or flow. Heartbeats are listed only this way.")
@click.option("--state", "--status", type=click.Choice(["open", *STATES]))
@click.option("--agent", "agent_id", metavar="ID", help="Only this agent's.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True)
@json_option
@coroutine
async def recent(kind: str | None, state: str | None, agent_id: str | None, limit: int, as_json: bool) -> None:
    """Show the newest tasks."""
    async with stored_state() as (config, store):
        agent = config.agent(agent_id).id if agent_id else None
        tasks = await TaskLedger(store).recent(kind=kind, agent=agent, state=state, limit=limit)
    if as_json:
        print_json({"tasks": tasks})
    elif tasks:
        print_tasks(tasks)
    else:
        tell("There are no such tasks.")


@command.command()
@click.argument("id")
@json_option
@coroutine
async def show(id: str, as_json: bool) -> None:
    """Show one task, with its result and the work that it started."""
    async with stored_state() as (_, store):
        task = await TaskLedger(store).show(id)
    print_task(task, as_json)
    if task["children"] and not as_json:
        click.echo()
        print_tasks(task["children"])


@command.command()
@click.argument("id")
@json_option
@coroutine
async def cancel(id: str, as_json: bool) -> None:
    """Cancel a task and all that it started."""
    async with stored_state() as (config, store):
        task = await TaskLedger(store).find(id)
        sessions = await TaskLedger(store).cancel(task.id)
    if not await wake(config, sessions):
        tell("No gateway is running. The task is closed when one starts, and does no more work.")
    if as_json:
        print_json({"cancelled": task.id})
    else:
        click.echo(f"Cancelled {task.id}.")


async def wake(config: Config, sessions: Iterable[SessionKey]) -> bool:
    """False if no gateway is there to be told."""
    async with running_gateway(config.home) as link:
        if link is None:
            return False
        for session in sessions:
            await link.nudge(session)
        return True


def print_tasks(tasks: Sequence[Json]) -> None:
    rows = (
        (
            it["id"],
            it["kind"],
            it["state"],
            it["delivery"] or "-",
            it["agentId"],
            when(it["createdAt"]),
            visible(it["name"]),
        )
        for it in tasks
    )
    print_table(("ID", "KIND", "STATE", "DELIVERY", "AGENT", "CREATED", "NAME"), rows)


def print_task(task: Json, as_json: bool) -> None:
    if as_json:
        print_json(task)
        return
    facts = {
        "Task": f"{task['id']} ({task['kind']}) {task['name']}",
        "State": task["state"] + (f", for {task['waitingFor']}" if task["waitingFor"] else ""),
        "Session": task["sessionKey"],
        "Created": when(task["createdAt"]),
        "Ended": task["endedAt"] and when(task["endedAt"]),
        "Goes to": task["deliverTo"] and f"{task['deliverTo']} ({task['delivery'] or 'nothing sent'})",
        "Request": task["request"],
        "Result": task["result"],
    }
    for label, value in facts.items():
        if value:  # it may have come from outside, so nothing in it may steer the terminal
            click.echo(f"{label + ':':9}" + visible(value).replace("\n", "\n" + " " * 9))
