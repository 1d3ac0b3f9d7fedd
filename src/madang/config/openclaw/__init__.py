"""OpenClaw's keys that Madang renames, ignores or cannot honour."""
