"""The base of a job's parts, which are read and written in camelCase."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from madang.core.codec import Json


class JobModel(BaseModel):
    """An unknown key is an error, since a job that ignored it would quietly do something else."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)
