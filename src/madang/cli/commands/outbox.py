"""List messages that were not delivered, and send them again."""

import click

from madang.cli.common import coroutine, gateway_is_up, json_option, print_json, print_table, stored_state, tell, when
from madang.core.errors import NotFoundError
from madang.runtime.explain import delivery_json

_MOST = 10_000

command = click.Group("outbox", help=__doc__)


@command.command("list")
@click.option("--limit", type=click.IntRange(1, _MOST), default=100, show_default=True)
@json_option
@coroutine
async def list_(limit: int, as_json: bool) -> None:
    """Those that were given up on (`failed`), then those still being tried (`pending`)."""
    async with stored_state() as (_, store):
        found = (await store.outbox.undelivered(limit))[:limit]
    if as_json:
        print_json({"messages": [delivery_json(each) for each in found]})
    elif found:
        rows = (
            (m.id, when(m.created_at), m.destination.lane.rstrip(":"), m.state, m.message.text[:40], m.error or "-")
            for m in found
        )
        print_table(("ID", "WRITTEN", "TO", "STATE", "TEXT", "LAST ERROR"), rows)
    else:
        tell("Everything was delivered.")


@command.command()
@click.argument("ids", nargs=-1, type=click.IntRange(1, 1 << 62), metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Every message that is not delivered.")
@json_option
@coroutine
async def retry(ids: tuple[int, ...], everything: bool, as_json: bool) -> None:
    """Send messages again. No model is called."""
    if bool(ids) == everything:
        raise click.UsageError("Give ids from `madang outbox list`, or --all.")
    async with stored_state() as (config, store):
        wanted = sorted(set(ids) or {each.id for each in await store.outbox.undelivered(_MOST)})
        queued = [id for id in wanted if await store.outbox.retry(id)]
    if unknown := sorted(set(ids).difference(queued)):
        others = f" The other {len(queued)} will be sent." if queued else ""
        raise NotFoundError(f"No undelivered message has the id {unknown[0]}. See `madang outbox list`.{others}")
    if as_json:
        print_json({"queued": queued})
    else:
        sending = config.storage.url or gateway_is_up()
        click.echo(
            f"{len(queued)} message(s) will be sent {'in a few seconds' if sending else 'when the gateway starts'}."
        )
