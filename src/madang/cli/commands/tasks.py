"""List, show and cancel background work: jobs, webhooks, mail, flows and sub-agents."""

from collections.abc import Sequence

import click

from madang.cli.client import nudge_sessions
from madang.cli.common import ListByDefault, stored_state
from madang.cli.output import json_option, print_json, print_listing, print_result, print_table, tell, wants_json, when
from madang.core.codec import Json
from madang.permissions.approvals import visible
from madang.tasks import STATES, TaskLedger

_HEADER = ("ID", "KIND", "STATE", "DELIVERY", "AGENT", "CREATED", "NAME")

command = ListByDefault("tasks", help=__doc__)


@command.command("list")
@click.option("--kind", "--runtime", help="Such as cron, hook, mail or flow. Heartbeats are listed only this way.")
@click.option("--state", "--status", type=click.Choice(["open", *STATES]))
@click.option("--agent", "agent_id", metavar="ID", help="Only this agent's.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True)
@json_option
async def recent(kind: str | None, state: str | None, agent_id: str | None, limit: int) -> None:
    """Show the newest tasks."""
    async with stored_state() as (config, store):
        agent = config.agent(agent_id).id if agent_id else None
        tasks = await TaskLedger(store).recent(kind=kind, agent=agent, state=state, limit=limit)
    print_listing({"tasks": tasks}, _HEADER, map(_row, tasks), "There are no such tasks.")


@command.command()
@click.argument("id")
@json_option
async def show(id: str) -> None:
    """Show one task, with its result and the work that it started."""
    async with stored_state() as (_, store):
        task = await TaskLedger(store).show(id)
    print_task(task)
    if task["children"] and not wants_json():
        click.echo()
        print_tasks(task["children"])


@command.command()
@click.argument("id")
@json_option
async def cancel(id: str) -> None:
    """Cancel a task and all that it started."""
    async with stored_state() as (config, store):
        task = await TaskLedger(store).find(id)
        sessions = await TaskLedger(store).cancel(task.id)
    if not await nudge_sessions(config.home, sessions):
        tell("No gateway is running. The task is closed when one starts, and does no more work.")
    print_result({"cancelled": task.id}, f"Cancelled {task.id}.")


def print_tasks(tasks: Sequence[Json]) -> None:
    print_table(_HEADER, map(_row, tasks))


def _row(task: Json) -> tuple[str, ...]:
    delivery = task["delivery"] or "-"
    created = when(task["createdAt"])
    return task["id"], task["kind"], task["state"], delivery, task["agentId"], created, visible(task["name"])


def print_task(task: Json) -> None:
    if wants_json():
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
