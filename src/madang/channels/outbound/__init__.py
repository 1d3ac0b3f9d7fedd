"""From an outbox message to posts in a chat."""
