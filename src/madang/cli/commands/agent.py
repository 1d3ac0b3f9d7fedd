"""Send one message to an agent and print its answer."""

import asyncio
import uuid
from contextlib import aclosing
from typing import get_args

import click

from madang.cli.common import agent_option, coroutine, json_option, print_json, session_option, tell
from madang.cli.link import Link, gateway_link, has_terminal, ready_config
from madang.cli.logs import start_logging
from madang.config.presence import presence
from madang.config.snapshot import Config
from madang.core.clock import SystemClock
from madang.core.events import Event, Finished, Notice, Retrying, Waiting
from madang.core.identity import SessionKey
from madang.core.models import ThinkingLevel
from madang.store import open_store
from madang.store.delegations import Delegations
from madang.system.files import decode_text, read_stdin


@click.command("agent", help=__doc__)
@agent_option
@session_option
@click.option("--model", metavar="P/M", help="The model for this turn.")
@click.option("--thinking", type=click.Choice(get_args(ThinkingLevel)))
@click.option("--message", "-m", required=True, metavar="TEXT", help="The message; - reads it from standard input.")
@click.option("--local", is_flag=True, hidden=True, expose_value=False)  # OpenClaw's flag; here it is automatic
@json_option
@coroutine
async def command(
    agent_id: str | None, session: str | None, model: str | None, thinking: str | None, message: str, as_json: bool
) -> None:
    text = decode_text(read_stdin(), "Standard input") if message == "-" else message
    if not text.strip():
        raise click.UsageError("The message is empty.")
    config = await ready_config()
    start_logging(config.home, console=False)
    async with gateway_link(config.home) as link:
        fields = {"agent": agent_id, "session": session, "model": model, "thinking": thinking}
        event, end = await _turn(link, text, attended=has_terminal(), **fields)
    if not presence(config.home):
        await _tell_of_paused_work(config, event.session)
    answer = "" if end.silent and end.status == "ok" else end.text
    if as_json:
        ids = {"agentId": event.session.agent, "sessionKey": str(event.session), "runId": event.run_id}
        print_json(ids | {"text": answer, "usage": end.usage.to_json(), "status": end.status})
    elif end.status == "ok" or end.error_kind == "setup":
        click.echo(answer)
    else:
        tell(f"{answer}\nMore: madang explain {event.run_id}")
    if end.status != "ok":
        raise click.exceptions.Exit(1)


async def _tell_of_paused_work(config: Config, session: SessionKey) -> None:
    async with open_store(config) as store:
        unfinished = await Delegations(store.db, SystemClock()).open_for(session)
    if unfinished:
        tell(f"{len(unfinished)} sub-agent(s) or handoff(s) are not done. They go on when `madang gateway run` starts.")


async def _turn(link: Link, text: str, **fields: object) -> tuple[Event, Finished]:
    message_id = uuid.uuid4().hex
    try:
        async with aclosing(link.send(text, id=message_id, **fields)) as events:
            while not isinstance(update := (event := await anext(events)).update, Finished):
                if isinstance(update, Notice):
                    tell(update.text)
                elif isinstance(update, Waiting | Retrying):
                    tell(update.reason)
            return event, update
    except asyncio.CancelledError:  # Ctrl-C
        await link.cancel(message_id)
        raise
