"""Backups: one archive of the state folder, the workspaces and a consistent copy of the database."""

from madang.ops.backup.creating import create_backup
from madang.ops.backup.restoring import Restored, restore_backup, verify_backup

__all__ = ["Restored", "create_backup", "restore_backup", "verify_backup"]
