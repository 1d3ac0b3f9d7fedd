"""Limits on a child that parses what strangers wrote."""

import os
import resource
import sys
import threading
import time
from contextlib import suppress

CPU_SECONDS = 30
MEMORY_BYTES = 2 << 30


def limit_this_process(*, memory: int = MEMORY_BYTES, seconds: int = CPU_SECONDS) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: seconds, resource.RLIMIT_AS: memory}
    for limit, most in limits.items():
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))
    if sys.platform == "darwin":  # which enforces no limit on memory
        threading.Thread(target=_end_when_too_large, args=(memory,), daemon=True).start()


def _end_when_too_large(memory: int) -> None:
    while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < memory:  # macOS counts it in bytes
        time.sleep(0.05)
    os._exit(1)
