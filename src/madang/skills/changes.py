"""Asks Linux whether any of many files was touched, for the cost of one `read` in place of a `stat` for each.

The kernel queues an inotify event before the write returns, so the answer is never late and no thread is needed.
"""

import os
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and MOVE_SELF.
_EVENTS = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
# Elsewhere another machine may write, and this kernel would not hear of it.
_LOCAL = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
# All of a user's programs share 128 inotify instances by default, and a hundred agents must not use them up.
_MOST_INSTANCES = 32
_instances: "weakref.WeakSet[Changes]" = weakref.WeakSet()


class Changes:
    def __init__(self, paths: Iterable[str]) -> None:
        self.watched: set[str] = set()  # the caller must check the others itself
        self._handle = -1
        if sys.platform != "linux" or len(_instances) >= _MOST_INSTANCES:
            return
        import ctypes

        libc = ctypes.CDLL(None)
        devices = _local_devices()
        self._handle = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._handle < 0:
            return
        _instances.add(self)
        weakref.finalize(self, os.close, self._handle)
        for path in paths:
            with suppress(OSError):
                local = Path(path).stat().st_dev in devices
                if local and libc.inotify_add_watch(self._handle, os.fsencode(path), _EVENTS) >= 0:
                    self.watched.add(path)

    def any(self) -> bool:
        """Whether a watched path was touched since the last call."""
        touched = False
        with suppress(BlockingIOError):
            for _ in range(64):
                if not self.watched or not os.read(self._handle, 1 << 16):
                    break
                touched = True
        return touched


def _local_devices() -> set[int]:
    devices = set()
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            if line.partition(b" - ")[2].split()[0].decode() in _LOCAL:
                devices.add(os.makedev(*map(int, line.split()[2].split(b":"))))
    return devices
