"""Writes variables to the state folder's `.env`."""

import io
from collections.abc import Mapping

from dotenv.parser import parse_stream

from madang.config.home import Home
from madang.system.files import find_file, read_text, write_atomic
from madang.system.locks import locked


def save_variables(home: Home, values: Mapping[str, str]) -> None:
    """Other lines and comments stay. The file ends up private, and in UTF-8. Blocks."""
    if not values:
        return
    with locked(home.path):
        path = find_file(home.path, ".env") or home.path / ".env"
        old = read_text(path) if path.exists() else ""
        kept = "".join(line.original.string for line in parse_stream(io.StringIO(old)) if line.key not in values)
        if path.exists():
            path.chmod(0o600)
        lines = [kept.rstrip("\n"), *(dotenv_line(name, value) for name, value in values.items())]
        write_atomic(path, "\n".join(filter(None, lines)) + "\n", mode=0o600)


def dotenv_line(name: str, value: str) -> str:
    return f"{name}='" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
