"""Lifecycle hooks: programs of the owner's that are told of events, add context, or refuse a tool call."""
