"""Webhooks: HTTP requests that start a run."""
