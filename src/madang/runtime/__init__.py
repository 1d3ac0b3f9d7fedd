"""From an accepted message to a delivered reply: routing, intake, draining and the outbox."""
