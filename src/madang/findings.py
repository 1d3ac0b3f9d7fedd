"""One thing that a check noticed, for the doctor, `madang status` and the dashboard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from madang.core.codec import Json

# `error`: something does not work, or is open to strangers. `warning`: probably not what was meant.
Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem, with its fix."""

    id: str
    severity: Severity
    message: str
    fix: str
    repair: Callable[[], None] | None = None  # blocks; only for a fix that loses nothing and needs no choice

    def to_json(self) -> Json:
        facts = {"id": self.id, "severity": self.severity, "message": self.message, "fix": self.fix}
        return facts | {"fixable": self.repair is not None}
