"""What several built-in adapters share."""
