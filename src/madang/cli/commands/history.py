"""List, read and restore the earlier versions of a file."""

import asyncio
import os
import sys
from pathlib import Path

import click

from madang.cli.common import AsyncCommand, agent_option, stored_state
from madang.cli.output import json_option, print_listing, print_result, wants_json, when
from madang.core.clock import SystemClock
from madang.core.codec import storable
from madang.core.errors import MadangError, NotFoundError
from madang.core.printable import printable
from madang.system.charsets import encoding_of
from madang.system.spellings import as_spelled

_HELP = "PATH starts at the current folder, or else at the agent's workspace. With VERSION, its content is printed."
_ID_CHARS = 10


@click.command("history", cls=AsyncCommand, help=f"{__doc__}\n\n{_HELP}")
@click.argument("path", type=click.Path(path_type=Path, readable=False))
@click.argument("version", required=False)
@click.option("--restore", is_flag=True, help="Put VERSION back. `madang undo` can take that back.")
@agent_option
@json_option
async def command(path: Path, version: str | None, restore: bool, agent_id: str | None) -> None:
    from madang.undo.undoer import Undoer
    from madang.undo.versions import Version

    if restore and not version:
        raise click.UsageError("Give the VERSION to restore. Without --restore, they are listed.")
    async with stored_state() as (config, store):
        undoer = Undoer(lambda: config, store, SystemClock())
        await undoer.recover()
        for place in await asyncio.to_thread(_places, path, config.agent(agent_id).workspace):
            if changes := await undoer.log.of_file(place):
                break
        else:
            raise NotFoundError(f"No change to {path} is on record. A file's history begins when a run changes it.")
        if not version:
            rows = [
                {"at": it.at, "by": it.run_id, "before": _id(it.before), "after": _id(it.after)} for it in changes[::-1]
            ]
            table = ((when(it.at), it.run_id, _id(it.before) or "-", _id(it.after) or "-") for it in changes[::-1])
            print_listing({"path": storable(str(place)), "changes": rows}, ("WHEN", "BY", "BEFORE", "AFTER"), table)
            return
        known = (Version.parse(text) for it in changes for text in (it.before, it.after))
        found = {it.digest: it for it in known if it.has_content and it.digest.startswith(version)}
        if len(found) != 1:
            raise NotFoundError(f"{version!r} does not name one version of {path}. Leave it out to list them.")
        [chosen] = found.values()
        if restore:
            report = await undoer.restore(place, chosen)
            if report.kept:
                raise MadangError(f"{path} was not restored: {report.kept[0]['detail']}.")
            print_result(report.to_json(), f"Restored {path}. `madang undo {report.undo_id}` takes that back.")
        elif (content := await asyncio.to_thread(undoer.versions.content, chosen)) is None:
            raise NotFoundError("That version is no longer kept. See undo.keepDays and undo.maxMegabytes.")
        elif wants_json() or sys.stdout.isatty():
            text = content.decode(encoding_of(content), "replace")
            print_result({"version": chosen.digest[:_ID_CHARS], "text": text}, printable(text))
        else:
            sys.stdout.buffer.write(content)


def _places(path: Path, workspace: Path) -> list[Path]:
    """A link has a history of its own, and so has the file that it leads to."""
    given = [as_spelled(base / path.expanduser(), any_case=False) for base in (Path.cwd(), workspace)]
    return [place for it in given for place in (Path(os.path.realpath(it)), it.parent.resolve() / it.name)]


def _id(version: str) -> str | None:
    kind, _, rest = version.partition(":")
    return rest.partition(":")[2][:_ID_CHARS] if kind in ("file", "link") else kind or None
