"""What a run may do: its tools, paths, commands and secrets, and the approvals that it needs."""
