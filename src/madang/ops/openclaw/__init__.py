"""Moving in from OpenClaw. The source is only read, and a second import brings only what has changed there."""

from madang.ops.openclaw.importing import import_openclaw
from madang.ops.openclaw.move import ImportReport

__all__ = ["ImportReport", "import_openclaw"]
