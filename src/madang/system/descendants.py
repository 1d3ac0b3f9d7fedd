"""Ends what a command started outside its process group, as far as Linux can prove that the command started it.

A watcher runs this file by its path once the gateway is dead, so it imports nothing of Madang's.
"""

import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class ProcessEntry(NamedTuple):
    """One process, as `/proc` lists it."""

    pid: int
    parent: int
    group: int
    session: int
    born: int


def entry_of(pid: int) -> ProcessEntry | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return ProcessEntry(pid, int(fields[1]), int(fields[2]), int(fields[3]), born=int(fields[19]))
    except (OSError, IndexError):
        return None


def all_entries() -> list[ProcessEntry]:
    """None without /proc, or with that of another PID namespace, where the same numbers mean other processes."""
    with suppress(OSError):
        if Path("/proc/self").readlink().name == str(os.getpid()):
            return [entry for folder in Path("/proc").glob("[0-9]*") if (entry := entry_of(int(folder.name)))]
    return []


def descendants_of(leader: int) -> list[ProcessEntry]:
    """The members of the leader's session, and of each session that a child of a member is in.

    A session can only be inherited, so all of it is the command's. A daemon has neither such a session nor such a
    parent, and is spared: by now a tmux server may be running a person's own work.
    """
    everyone = all_entries()
    sessions = {leader}
    while True:
        members = {each.pid: each for each in everyone if each.session in sessions}
        if not (more := {each.session for each in everyone if each.parent in members} - sessions):
            return list(members.values())
        sessions |= more


def signal_groups(entries: Iterable[ProcessEntry], number: int) -> None:
    """By group, which includes children born since. A number that has passed to another process is left alone."""
    signalled = set()
    for known in entries:
        if (now := entry_of(known.pid)) and now.born == known.born and now.group not in signalled:
            signalled.add(now.group)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(now.group, number)


def _end_all(grace: float, leader: int) -> None:
    if found := descendants_of(leader):
        signal_groups(found, signal.SIGTERM)
        time.sleep(grace)
        signal_groups(found, signal.SIGKILL)


if __name__ == "__main__":
    _end_all(float(sys.argv[1]), int(sys.argv[2]))
