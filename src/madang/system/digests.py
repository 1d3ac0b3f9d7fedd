"""One hash for several files."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def digest_of_files(files: Iterable[Path]) -> str:
    """Of their paths and contents. Blocks on the disk."""
    whole = hashlib.sha256()
    for path in sorted(files):
        with suppress(OSError), path.open("rb") as file:
            whole.update(os.fsencode(path) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
