"""Backends that run in another program: Claude Code, other command-line agents and ACP agents."""
