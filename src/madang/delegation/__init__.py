"""Work that one agent gives to another: sub-agents and handoffs."""
