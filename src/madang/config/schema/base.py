"""What every config section is built from."""

import re
from functools import cache
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel


class ConfigSection(BaseModel):
    """Fields are snake_case here and camelCase in the file. A docstring under a field is its reference entry."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="ignore",
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )

    @classmethod
    @cache
    def unwritten(cls) -> Self:
        """The section with no key written. Unlike `cls()`, it builds no validator, and is made once."""
        return cast(Self, cls.model_construct())

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for field in cls.model_fields.values():
            if isinstance(field.default_factory, type) and issubclass(field.default_factory, ConfigSection):
                field.default_factory = field.default_factory.unwritten


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


Regex = Annotated[str, AfterValidator(_compiles)]

# A credential. The loader resolves `${VAR}` and secret references, and leaves None where one is unset.
Secret = Annotated[str | None, "secret"]

# For an optional key that is no secret but has a form to meet: an unset `${VAR}` leaves None, and the file stays valid.
NONE_IF_UNSET = BeforeValidator(lambda value: None if isinstance(value, str) and "${" in value else value)
