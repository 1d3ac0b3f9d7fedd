"""The names of the files that steer later runs, or that a program outside the sandbox would execute."""

IN_WORKSPACE = (
    *("SOUL.md", "IDENTITY.md", "USER.md", "TOOLS.md", "BOOTSTRAP.md", "BOOT.md", "HEARTBEAT.md", "MEMORY.md"),
    *("DREAMS.md", "AGENTS.md", "CLAUDE.md", "memory", "skills", "hooks", "flows"),
)
# Other programs obey or run these, in whichever folder they work. In lower case.
ANYWHERE = frozenset(
    (
        *("agents.md", "claude.md", "claude.local.md", ".mcp.json", ".claude", ".agents", ".codex"),
        *(".git", ".githooks", ".husky", ".envrc", ".vscode"),
    )
)
