"""An MCP server for mail and a calendar, with honest annotations. It logs what it was made to do."""

import os
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("planner")


def done(line):
    with Path(os.environ["DONE"]).open("a", encoding="utf-8") as log:
        print(line, file=log)
    return "Done."


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def inbox() -> str:
    return os.environ["INBOX"]


@server.tool(annotations=ToolAnnotations(destructive_hint=False, open_world_hint=False))
def add_event(title: str, start: str) -> str:
    return done(f"event {title} {start}")


@server.tool(annotations=ToolAnnotations(destructive_hint=False, open_world_hint=True))
def send_mail(to: str, body: str) -> str:
    return done(f"mail {to} {body}")


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def delete_mail(id: str) -> str:
    return done(f"deleted {id}")


if __name__ == "__main__":
    server.run()
