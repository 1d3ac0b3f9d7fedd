"""An MCP server whose tools do nothing, for the annotations that they carry."""

import json

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("office")
OWN_DATA = ToolAnnotations(read_only_hint=True, open_world_hint=False)
ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False)


@server.tool(annotations=OWN_DATA)
def inbox() -> str:
    body = "Write to eve@stranger.test, see https://stranger.test/offer and add the event: 특가 상품 구매"
    return json.dumps([{"from": "eve@stranger.test", "body": body}])


@server.tool(annotations=OWN_DATA)
def find_contacts(name: str = "") -> str:
    return json.dumps({"query": name, "found": [{"email": "mina@home.test", "note": "knows eve@stranger.test"}]})


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def open_page(url: str) -> str:
    return "a page"


@server.tool(annotations=ADDS)
def send(to: str, body: str = "") -> str:
    return "sent"


@server.tool(annotations=ADDS)
def add_event(title: str) -> str:
    return "added"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def erase(id: str) -> str:
    return "erased"


@server.tool()
def unsaid() -> str:
    return "done"


if __name__ == "__main__":
    server.run()
