"""Open the dashboard in a browser, signed in."""

import asyncio
import os
import signal
from contextlib import suppress

import click

from madang.cli.browser import open_in_browser
from madang.cli.client import gateway_link, ready_config
from madang.cli.output import json_option, print_json, tell, wants_json
from madang.config.home import Home
from madang.config.running.pidfile import presence
from madang.ops.logs import start_logging


@click.command("dashboard", help=f"{__doc__}\n\nWith no gateway up, it serves the dashboard itself until Ctrl-C.")
@click.option("--no-open", is_flag=True, help="Only print the link.")
@json_option
def command(no_open: bool) -> None:
    with suppress(KeyboardInterrupt):
        asyncio.run(_show(no_open))


async def _show(no_open: bool) -> None:
    home = Home.from_env()
    if may_host := not presence(home) and not wants_json():  # a script would wait for ever
        await ready_config()
        start_logging(home, console=False)
    async with gateway_link(home, may_host=may_host) as link:
        host = await link.connect()
        ticket = await link.call("POST", "/api/dashboard/ticket")
        url = f"{host.url}/#ticket={ticket['token']}"  # a browser never sends the fragment
        if wants_json():
            print_json({"url": url, "expiresAt": ticket["expiresAt"]})
            return
        click.echo(url)
        if no_open or not await asyncio.to_thread(open_in_browser, url):
            port = host.url.rpartition(":")[2]
            tell(f"Open this link within five minutes; it works once. From elsewhere: ssh -L {port}:{host.url[7:]} ...")
        if host.pid == os.getpid():
            tell("No gateway is running, so this command serves it, without channels or jobs, until Ctrl-C.")
            stop = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with SIGINT ignored
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            while presence(home) == host:
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 1)
                    return
            tell("A gateway has taken over. Run `madang dashboard` again to open its dashboard.")
