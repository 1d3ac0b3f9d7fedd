"""A tmux session for each persona."""
