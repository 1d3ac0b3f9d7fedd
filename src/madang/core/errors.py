"""Errors that are shown to people as they are, without a traceback."""


class MadangError(Exception):
    """A failure or refusal whose message names the cause and the fix."""

    kind: str = "error"  # a word for programs, recorded with a run that this error ends


class NotFoundError(MadangError):
    """The named agent, session, run or other thing does not exist."""


class BusyError(MadangError):
    """Nothing was accepted because a bound was reached; trying later can succeed."""


class StorageError(MadangError):
    """The database could not be read or written, so nothing was committed."""


class DamageError(StorageError):
    """What is stored cannot be read, and waiting will not change that."""

    kind = "storage"


class StaleClaimError(Exception):
    """Someone else has claimed the session since; this holder must stop without writing."""
