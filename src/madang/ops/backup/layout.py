"""What an archive holds, and under which names."""

from dataclasses import dataclass, field

FORMAT = 1
FOLDER = "backups"
MANIFEST = "manifest.json"
DATABASE = "madang.db"
HOME = "home"
OUTSIDE = "outside"

# In the state folder: what belongs to this machine and not to the household. A restore leaves these in place.
LOCAL = frozenset({FOLDER, "models", "logs", "gateway.json", "gateway.lock", "gateways", ".config.lock"})
INDEXES = "memory-index"  # built again from the files


@dataclass(frozen=True, slots=True)
class BackupManifest:
    """The archive's last member, so an archive that has it is whole."""

    format: int
    madang: str
    created_at: float
    database: str  # sqlite, postgresql, damaged or none
    files: int
    outside: tuple[str, ...] = ()  # where `outside/0`, `outside/1`, ... came from, with `~` for the user's home
    notes: list[str] = field(default_factory=list)
