"""Decides which run made a change that a scan has found."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from madang.store.changes import Change
from madang.undo.trees import Area, Difference

LATE = "late"
MOVED_IN = "moved"
SHARED_WITH = "with "  # then the ids of the other runs
# A server may run for days, and all the while its owner edits files.
TRUSTED_SECONDS = 600
_CLOCK_MARGIN_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Watch:
    """A command or call that may be changing an area."""

    area: Area
    run_id: str
    parent_run: str | None
    line: str  # the command, or the call's arguments
    only: str  # the one path that it can change, if that is known
    started_at: float
    position: int  # of the log, when it began

    def may_change(self, path: str) -> bool:
        return not self.only or Path(self.only).is_relative_to(path) or Path(path).is_relative_to(self.only)

    def names(self, path: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(Path(path).name)}(?![\w.-])", self.line))


def blamed(found: Sequence[Difference], watches: Sequence[Watch], logged: Sequence[Change]) -> Iterator[Change]:
    """`logged` is what tools, undos and the dashboard have written meanwhile, which is no command's work."""
    by_path = defaultdict(list)
    for change in logged:
        by_path[change.target].append(change)
    earlier = {it.before for it in found}
    for difference in found:
        if not (steps := _unexplained(difference, by_path[difference.path])):
            continue
        suspects, doubt = _suspects(difference.path, watches)
        runs = {watch.run_id: watch for watch in suspects}
        if len(runs) > 1:
            doubt = doubt or SHARED_WITH + " ".join(runs)
        if difference.after not in earlier and _may_have_moved_in(difference, suspects):
            doubt = MOVED_IN
        for before, after in steps:
            for run_id, watch in runs.items():
                yield Change(run_id, "file", difference.path, before, after, doubt, watch.parent_run)


def _unexplained(difference: Difference, logged: list[Change]) -> list[tuple[str, str]]:
    seen = max((at + 1 for at, change in enumerate(logged) if change.after == difference.before), default=0)
    steps = [(difference.before, difference.after)]
    if since := logged[seen:]:
        steps = [(difference.before, since[0].before), (since[-1].after, difference.after)]
    return [(before, after) for before, after in steps if before != after]


def _suspects(path: str, watches: Sequence[Watch]) -> tuple[Sequence[Watch], str]:
    able = [watch for watch in watches if watch.may_change(path)]
    changed_at = _changed_at(path)
    young = [watch for watch in able if changed_at - watch.started_at < TRUSTED_SECONDS]
    if len(young) == len(able) == 1:
        return young, ""
    if named := [watch for watch in able if watch.only or watch.names(path)]:
        return [watch for watch in named if watch in young] or named, ""
    return (young, "") if young else (able, LATE)


def _changed_at(path: str) -> float:
    """For what is gone, its folder tells."""
    while True:
        with suppress(OSError):
            return os.lstat(path).st_ctime
        path = str(Path(path).parent)


def _may_have_moved_in(difference: Difference, suspects: Sequence[Watch]) -> bool:
    """Then this is the only copy, and an undo could not put it back where it came from."""
    with suppress(OSError):
        movers = [watch.started_at - _CLOCK_MARGIN_SECONDS for watch in suspects if watch.names("mv")]
        is_new_content = difference.before.rpartition(":")[2] != difference.after.rpartition(":")[2]
        return bool(movers) and is_new_content and os.lstat(difference.path).st_mtime < min(movers)
    return False
