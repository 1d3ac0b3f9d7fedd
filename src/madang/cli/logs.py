"""Where a process that runs turns writes its log."""

import logging

from madang.config.home import Home
from madang.ops.logs import FORMAT, EntryFormatter, open_log


def start_logging(home: Home, *, console: bool, verbose: bool = False, clustered: bool = False) -> None:
    handlers = [open_log(home, clustered=clustered)]
    if console:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(EntryFormatter(FORMAT))
    logging.basicConfig(handlers=handlers)
    logging.getLogger("madang").setLevel(logging.DEBUG if verbose else logging.INFO)
