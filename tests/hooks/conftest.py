from tests.support.owner import owner

__all__ = ["owner"]
