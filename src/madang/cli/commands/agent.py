"""Send one message to an agent and print its answer."""

import asyncio
import uuid
from contextlib import aclosing
from typing import get_args

import click

from madang.cli.client import GatewayClient, gateway_link, has_terminal, ready_config
from madang.cli.common import AsyncCommand, agent_option, session_option
from madang.cli.later import before_leaving, pass_on
from madang.cli.output import json_option, print_json, tell, wants_json
from madang.core.events import Event, Finished, Notice, Retrying, ToolFinished, Waiting
from madang.core.models import ThinkingLevel
from madang.models.streamed_text import WAS_REASONING
from madang.ops.logs import start_logging
from madang.system.files import decode_text, read_stdin


@click.command("agent", cls=AsyncCommand, help=__doc__)
@agent_option
@session_option
@click.option("--model", metavar="P/M", help="The model for this turn.")
@click.option("--thinking", type=click.Choice(get_args(ThinkingLevel)))
@click.option("--message", "-m", required=True, metavar="TEXT", help="The message; - reads it from standard input.")
@click.option(
    "--wait/--no-wait",
    default=None,
    help="Stay for the commands and sub-agents that outlive the turn. On at a terminal.",
)
@click.option("--local", is_flag=True, hidden=True, expose_value=False)  # OpenClaw's flag; here it is automatic
@json_option
async def command(
    agent_id: str | None, session: str | None, model: str | None, thinking: str | None, message: str, wait: bool | None
) -> None:
    text = decode_text(read_stdin(), "Standard input") if message == "-" else message
    if not text.strip():
        raise click.UsageError("The message is empty.")
    config = await ready_config()
    start_logging(config.home, console=False)
    async with gateway_link(config.home) as link:
        fields = {"agent": agent_id, "session": session, "model": model, "thinking": thinking}
        event, end = await _turn(link, text, attended=has_terminal(), **fields)
        answer = "" if end.silent and end.status == "ok" else end.text
        if wants_json():
            later: list[str] = []
            try:
                await before_leaving(config, link, event.session, later.append, wait=wait)
            finally:  # Ctrl-C during the wait must not cost the answer
                ids = {"agentId": event.session.agent, "sessionKey": str(event.session), "runId": event.run_id}
                print_json(ids | {"text": answer, "usage": end.usage.to_json(), "status": end.status, "later": later})
        else:
            await pass_on(link, event.session, "now", lambda reply: tell(f"Meanwhile: {reply}"), questions=False)
            if end.status == "ok" or end.error_kind == "setup":
                click.echo(answer)
            else:
                tell(f"{answer}\nMore: madang explain {event.run_id}")
            wait = True if wait is None and has_terminal() else wait
            await before_leaving(config, link, event.session, click.echo, wait=wait)
    if end.status != "ok":
        raise click.exceptions.Exit(1)


async def _turn(link: GatewayClient, text: str, **fields: object) -> tuple[Event, Finished]:
    message_id = uuid.uuid4().hex
    waiting = None  # a run that is woken too early announces the same wait again
    try:
        async with aclosing(link.send(text, id=message_id, **fields)) as events:
            while not isinstance(update := (event := await anext(events)).update, Finished):
                if isinstance(update, Notice):
                    tell(update.text)
                elif isinstance(update, Retrying) and update.reason != WAS_REASONING:  # none was printed here
                    tell(update.reason)
                elif isinstance(update, Waiting) and update != waiting:
                    waiting = update
                    tell(update.reason)
                elif isinstance(update, ToolFinished):
                    waiting = None
            return event, update
    except asyncio.CancelledError:  # Ctrl-C
        await link.cancel(message_id)
        raise
