"""Runs in a script's own process, perhaps in a sandbox, so it imports nothing of Madang's."""

import json
import linecache
import sys
import traceback
from typing import Any

FILE = "<script>"


class ToolError(Exception):
    """The call failed or was refused."""


class ScriptTools:
    """The `tools` object that a script is given."""

    def __init__(self, mark: str) -> None:
        self._mark = mark

    def _tell(self, **message: Any) -> None:
        sys.stdout.write(f"\n{self._mark}{json.dumps(message)}\n")
        sys.stdout.flush()

    def __call__(self, name: str, /, **arguments: Any) -> str:
        self._tell(tool=name, arguments=arguments)
        answer = json.loads(sys.stdin.readline())
        if answer["failed"]:
            raise ToolError(answer["text"])
        return str(answer["text"])

    def __getattr__(self, name: str) -> Any:
        return lambda **arguments: self(name, **arguments)


def main() -> None:
    given = json.loads(sys.stdin.readline())
    tools = ScriptTools(given["mark"])
    notices = list[object]()
    scope = {"__name__": "__main__", "tools": tools, "ToolError": ToolError, "state": given["state"]}
    scope["notify"] = notices.append
    linecache.cache[FILE] = (0, None, given["source"].splitlines(True), FILE)
    try:
        exec(compile(given["source"], FILE, "exec"), scope)
    except SystemExit as leaving:
        if leaving.code:
            raise
    except Exception as error:  # noqa: BLE001 - the script may raise anything
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)
    tools._tell(result="\n".join(map(str, notices)), state=scope["state"])


if __name__ == "__main__":
    main()
