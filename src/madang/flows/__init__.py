"""Flows: files of steps. A flow is a run, and so is each step, so the inbox does all the remembering."""

# The triggers, and the backends that need no model.
FLOW = "flow"
STEP = "flow-step"
