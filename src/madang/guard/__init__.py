"""Once a run has read outside text, some calls wait for the owner. `gate.py` asks; the other modules judge."""
