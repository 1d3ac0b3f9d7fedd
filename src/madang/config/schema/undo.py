"""Keys for the record of what runs change."""

from pydantic import Field

from madang.config.schema.base import ConfigSection


class UndoSettings(ConfigSection):
    """The `undo` block."""

    keep_days: float = Field(30, gt=0)
    """How long a run can be undone."""
    max_megabytes: int = Field(1024, ge=1)
    """The room for earlier versions of files. Past it, the oldest go first."""
