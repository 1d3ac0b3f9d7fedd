"""OpenClaw's tools that Madang lacks. Imported configs name them, and a plugin may supply one."""

OPENCLAW_TOOLS = {  # each with its group
    "code_execution": "runtime",
    "memory_*": "memory",
    "sessions_*": "sessions",
    "flows": "automation",
    "tasks": "automation",
    "gateway": "automation",
    "canvas": "ui",
    "nodes": "nodes",
    "pdf": "media",
    "skills_search": "skills",
}
