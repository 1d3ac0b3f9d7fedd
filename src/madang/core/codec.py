"""JSON for the frozen values: one way to store them and to read them back."""

import hashlib
import json
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Json = dict[str, Any]
T = TypeVar("T")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)


@cache
def _adapter(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def adapter(kind: Any) -> "TypeAdapter[Any]":
    return _adapter(kind)


def storable(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but neither UTF-8 nor a database can."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def dumps(value: object) -> str:
    """Compact JSON of plain data."""
    return storable(_ENCODER.encode(value))


def encode(value: object) -> str:
    """Compact JSON of a dataclass, which `decode` reads back."""
    return dumps(adapter(type(value)).dump_python(value))


def decode(kind: type[T], text: str) -> T:
    return cast(T, adapter(kind).validate_python(json.loads(text)))


def short_hash(text: str, length: int) -> str:
    """The first hex digits of the text's SHA-256. Stored ids and folder names are made of it, so it must not change."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
