"""How a value is declared."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """`dataclass(frozen=True, slots=True)` at half the cost to import: that compiles each method for each class."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # or one would be worked out from the signature
    made: Any = dataclass(frozen=True, slots=True, eq=False, repr=False)(kind)
    compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))

    def equals(self: object, other: object) -> Any:
        return compared(self) == compared(other) if other.__class__ is self.__class__ else NotImplemented

    made.__eq__, made.__hash__, made.__repr__ = equals, lambda self: hash(compared(self)), _shown
    return made  # type: ignore[no-any-return]


def _shown(value: Any) -> str:
    parts = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(parts)})"
