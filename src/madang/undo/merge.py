"""Takes one change out of a text that others have edited since. Everything here blocks."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

_TITLE = re.compile(rb"# [^\n]*\n\n")
_SECONDS = 20


def without_change(current: bytes, before: bytes | None, after: bytes, scratch: Path) -> bytes | None:
    """None if the later edits overlap the change. `before` is None for a file that the change made."""
    if before is None:  # the first note of a day makes the file, and later notes need its title
        if not (title := _TITLE.match(after)):
            return None
        before = title[0]
    if any(b"\0" in text for text in (current, before, after)):
        return None
    # Git takes two additions side by side for a conflict, and that is how every list of notes grows.
    added = _added_lines(before, after)
    if added.endswith(b"\n") and added not in before and (padded := b"\n" + current).count(b"\n" + added) == 1:
        return padded.replace(b"\n" + added, b"\n")[1:]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        texts = {"current": current, "after": after, "before": before}
        for name, text in texts.items():
            Path(folder, name).write_bytes(text)
        # With no repository and no config, so that nothing of the user's is read or run.
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        try:
            argv = ["git", "merge-file", "--stdout", *texts]
            return subprocess.run(argv, cwd=folder, env=env, capture_output=True, timeout=_SECONDS, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            return None


def _added_lines(before: bytes, after: bytes) -> bytes:
    """The one block of lines that was added, if that is the whole change."""
    old = before.splitlines(keepends=True)
    new = after.splitlines(keepends=True)
    start = next((at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), len(old))
    end = start + len(new) - len(old)
    return b"".join(new[start:end]) if end > start and new[end:] == old[start:] else b""
