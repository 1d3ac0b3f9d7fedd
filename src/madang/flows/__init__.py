"""Flows: files of steps. A flow is a run, and so is each step, so the inbox does all the remembering."""

# Their triggers.
FLOW = "flow"
STEP = "flow-step"
