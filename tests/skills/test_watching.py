import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from madang.config.loading.loader import load_config
from madang.skills.discovery import Scan, roots_of
from madang.testing import eventually


def inotify_instances():
    count = 0
    for handle in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            count += os.fspath(handle.readlink()) == "anon_inode:inotify"
    return count


@pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
async def test_at_most_32_folders_are_watched_and_an_edit_is_seen_in_the_rest_too(house, monkeypatch):
    monkeypatch.setattr("madang.skills.discovery._WATCH_FROM", 1)
    skill = house.write("skills/tea/SKILL.md", "---\nname: tea\ndescription: Brews green.\n---\n")
    root = next(it for it in roots_of(load_config(house.home, house.env), "main") if skill.is_relative_to(it.path))
    await eventually(lambda: Scan(root, None).is_current())
    gc.collect()
    before = inotify_instances()

    scans = [Scan(root, None) for _ in range(40)]
    assert all(scan.is_current() for scan in scans)
    assert inotify_instances() == 32
    skill.write_text("---\nname: tea\ndescription: Brews black.\n---\n")
    assert not any(scan.is_current() for scan in scans)

    scans.clear()
    gc.collect()
    assert inotify_instances() == before
    assert await eventually(lambda: (scan := Scan(root, None)).is_current() and inotify_instances() > before and scan)
