"""How a command finds the running gateway, and borrows its config."""
