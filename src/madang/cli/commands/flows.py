"""Check, start and follow flows: files of steps that survive a restart."""

import asyncio
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from madang.cli.client import gateway_link, nudge_sessions
from madang.cli.commands import tasks
from madang.cli.common import CommandGroup, agent_option, current_config, stored_state
from madang.cli.output import json_option, print_json, print_listing, print_result, print_table, tell, wants_json
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.durations import spelled
from madang.core.errors import MadangError
from madang.core.identity import OWNER_AUDIENCE, Agent, Authority, SessionKey
from madang.core.runs import Input
from madang.delivery.destinations import Recipient, described
from madang.flows import FLOW
from madang.flows.chat import named_values
from madang.flows.files import SUFFIXES, describe_flows, find_flow, read_plan
from madang.flows.plan import FlowPlan, Step
from madang.flows.starting import FlowRuns, flow_input
from madang.ops.schedules import standalone_destinations
from madang.permissions.approvals import visible
from madang.store import Store
from madang.store.inbox import run_id_for
from madang.tasks import OPEN, TaskLedger

wait_option = click.option("--wait", is_flag=True, help="Follow it to its end, and print its result.")


command = CommandGroup("flows", help=__doc__)
command.add_command(tasks.cancel)


@command.command("list")
@agent_option
@json_option
async def listing(agent_id: str | None) -> None:
    """Show the agent's flow files and their newest runs."""
    async with stored_state() as (config, store):
        agent = config.agent(agent_id)
        flows = describe_flows(agent)
        runs = await TaskLedger(store).recent(kind=FLOW, agent=agent.id, limit=20)
    if wants_json():
        print_json({"flows": flows, "runs": runs})
        return
    if flows:
        rows = ((it["name"], ", ".join(it["inputs"]) or "-", it["problem"] or it["description"]) for it in flows)
        print_table(("FLOW", "INPUTS", "DESCRIPTION"), rows)
    else:
        tell(f"There are no flows in {agent.workspace / 'flows'}.")
    if runs:
        click.echo()
        tasks.print_tasks(runs)


@command.command()
@click.argument("flow")
@agent_option
@json_option
def check(flow: str, agent_id: str | None) -> None:
    """Read a flow, by name or path, and show its steps without running any."""
    plan = _plan(current_config().agent(agent_id), flow)
    rows = (
        (it.id, it.kind, ", ".join(it.after) or "-", " and ".join(it.conditions) or "-", _doing(it))
        for it in plan.steps
    )
    print_listing(asdict(plan), ("STEP", "KIND", "AFTER", "IF", "DOES"), rows)


@command.command()
@click.argument("flow")
@click.argument("inputs", nargs=-1, metavar="[NAME=VALUE]...")
@agent_option
@click.option("--channel", help="Where the result goes. Default: the owner's chat, or with --wait only the terminal.")
@click.option("--to", help="The person or room on that channel.")
@click.option("--account", help="The account that speaks.")
@click.option("--no-deliver", is_flag=True, help="Keep the result in `madang tasks` alone.")
@wait_option
@json_option
async def run(
    flow: str,
    inputs: tuple[str, ...],
    agent_id: str | None,
    channel: str | None,
    to: str | None,
    account: str | None,
    no_deliver: bool,
    wait: bool,
) -> None:
    """Start a flow, by name or path. Its commands run without asking, as a script that you start would."""
    named = channel or to or account
    if named and no_deliver:
        raise click.UsageError("--no-deliver does not go with --channel, --to or --account.")
    async with stored_state() as (config, store):
        agent = config.agent(agent_id)
        places = standalone_destinations(config, store)
        if named:
            recipient = await places.named(agent.id, channel, to, account)
        else:
            recipient = Recipient(None if no_deliver or wait else places.for_alerts(agent.id), OWNER_AUDIENCE)
        owner = Authority.of_owner("terminal")
        plan = _plan(agent, flow)
        input = flow_input(config, agent.id, plan, named_values(inputs), owner, recipient, by_hand=True)
        await _start(config, store, input, wait)


@command.command()
@click.argument("id")
@wait_option
@json_option
async def retry(id: str, wait: bool) -> None:
    """Go on with a flow that failed or was cancelled, keeping the steps that succeeded."""
    async with stored_state() as (config, store):
        await _start(config, store, await FlowRuns(store).retry_input(id), wait)


@command.command()
@click.argument("id")
@json_option
async def show(id: str) -> None:
    """Show a flow's run, step by step."""
    async with stored_state() as (_, store):
        flow = await FlowRuns(store).show(id)
    tasks.print_task(flow)
    if not wants_json():
        click.echo()
        rows = ((it["id"], it["state"], (it["runIds"] or "-")[-1], _note(it)) for it in flow["steps"])
        print_table(("STEP", "STATE", "RUN", "OUTPUT"), rows)


def _plan(agent: Agent, flow: str) -> FlowPlan:
    path = Path(flow)
    is_path = len(path.parts) > 1 or (path.suffix.lower() in SUFFIXES and path.exists())
    plan = read_plan(path if is_path else find_flow(agent, path.stem if path.suffix.lower() in SUFFIXES else flow))
    for warning in plan.warnings:
        tell(warning)
    return plan


def _note(step: Json) -> str:
    return visible((f"waits for {step['waitingFor']}" if step["waitingFor"] else step["output"])[:120])


def _doing(step: Step) -> str:
    return visible(spelled(step.seconds or 0) if step.kind == "wait" else step.text or shlex.join(step.argv))


async def _start(config: Config, store: Store, input: Input, wait: bool) -> None:
    await store.inbox.accept(input)
    id = run_id_for(input.source_id)
    if not wait:
        if not await nudge_sessions(config.home, [input.session]):
            tell("No gateway is running, so the flow begins when one starts. --wait runs a flow here.")
        started = f"Started {id}. Its result goes to {described(input.destination)}. See `madang flows show {id}`."
        print_result(await FlowRuns(store).show(id), started)
        return
    tell(f"Started {id}.")
    flow = await _follow(config, store, input, id)
    if wants_json():
        print_json(flow)
        if flow["state"] != "succeeded":
            raise click.exceptions.Exit(1)
    elif flow["state"] != "succeeded":
        raise MadangError(flow["result"])
    elif flow["result"]:
        click.echo(flow["result"])


async def _follow(config: Config, store: Store, input: Input, id: str) -> Json:
    told: set[str] = set()
    async with gateway_link(config.home) as link:
        host = None
        while (flow := await FlowRuns(store).show(id))["state"] in OPEN:
            steps = (await TaskLedger(store).show(id))["children"]
            if host != (host := await link.connect()):  # the gateway has gone, and this process has taken over
                for session in [input.session, *(SessionKey.parse(step["sessionKey"]) for step in steps)]:
                    await link.nudge(session)
            for step in steps:
                line = f"{step['name']}: {step['state']}" + (f" for {step['waitingFor']}" if step["waitingFor"] else "")
                if line not in told and step["state"] != "queued":
                    told.add(line)
                    tell(visible(line))
            await asyncio.sleep(0.25)
    return flow
