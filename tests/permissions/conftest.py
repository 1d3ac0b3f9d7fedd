from tests.support.callers import callers

__all__ = ["callers"]
