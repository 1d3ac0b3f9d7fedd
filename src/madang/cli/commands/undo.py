"""Take back a run, with what it changed."""

import click

from madang.cli.common import AsyncCommand, stored_state
from madang.cli.output import json_option, print_result
from madang.core.clock import SystemClock

_HELP = "RUN_ID is the id of a run or of an undo, or the start of one. Default: the last run that is not undone."


@click.command("undo", cls=AsyncCommand, help=f"{__doc__}\n\n{_HELP}")
@click.argument("run_id", required=False)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--keep-conflicts", is_flag=True, help="Leave what conflicts with later edits, and undo the rest.")
@click.option("--all", "doubtful", is_flag=True, help="Also take back what someone else may have changed.")
@json_option
async def command(run_id: str | None, dry_run: bool, keep_conflicts: bool, doubtful: bool) -> None:
    from madang.undo.report import worded
    from madang.undo.undoer import Undoer

    async with stored_state() as (config, store):
        report = await Undoer(lambda: config, store, SystemClock()).undo(
            None if run_id == "last" else run_id, dry_run=dry_run, doubtful=doubtful, keep_conflicts=keep_conflicts
        )
    lines = [worded(report.to_json())]
    if report.undo_id:
        lines.append(f"`madang undo {report.undo_id}` brings it back.")
    if report.conflicts:
        lines.append("--keep-conflicts leaves these as they are, and undoes the rest.")
    print_result(report.to_json(), "\n".join(filter(None, lines)))
    if report.conflicts:
        raise click.exceptions.Exit(1)
