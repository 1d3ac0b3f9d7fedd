"""Moving in from OpenClaw. The source is only read, and a second import brings only what has changed there."""

from madang.ops.openclaw.context import ImportReport
from madang.ops.openclaw.importing import import_openclaw

__all__ = ["ImportReport", "import_openclaw"]
