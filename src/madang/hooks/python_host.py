"""Runs as a program of its own: calls one function of a handler file with the event on standard input."""

import json
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location


def main(file: str, export: str) -> None:
    answer = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # what the handler prints is a log, not its answer
    event = json.load(sys.stdin.buffer)
    sys.path.insert(0, os.path.dirname(file))  # noqa: PTH120
    spec = spec_from_file_location("handler", file, loader=SourceFileLoader("handler", file))  # also for .PY
    assert spec and spec.loader
    module = sys.modules["handler"] = module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, export, None)
    if not callable(function):
        sys.exit(f"It has no function named {export}.")
    result = function(event)
    if hasattr(result, "__await__"):
        import asyncio

        result = asyncio.run(result)
    with answer:
        json.dump({"result": result, "event": event}, answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
