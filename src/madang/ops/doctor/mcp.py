"""MCP servers that cannot be used, and tools that are left out."""

from collections.abc import Iterator

from madang.core.codec import Json
from madang.findings import Finding


def check_mcp(status: Json) -> Iterator[Finding]:
    """`status` is the running gateway's, or else what the store knows of its key `mcp`."""
    fix = "Have the tool's schema corrected, or hide the tool with `tools.deny` or its server's `toolFilter`."
    for server in status.get("mcp", ()):
        title = f"The MCP server {server['server']}"
        if server["problem"]:
            yield Finding("mcp.unusable", "warning", f"{title} cannot be used.", server["problem"])
        for why in server["leftOut"]:
            message = f"{title} has a tool that is left out. {why}"
            yield Finding("tools.left-out", "warning", message, "Have the server corrected. Its other tools work.")
    for refusal in status.get("tools", ()):
        yield Finding("tools.left-out", "warning", refusal, fix)
