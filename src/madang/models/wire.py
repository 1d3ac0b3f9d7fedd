"""What a wire is: one async function that streams a reply into a draft. Register it under `madang.wires`."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from madang.core.models import ModelInfo, ModelRequest
from madang.models.draft import Draft
from madang.models.profiles import Profile, profile_of
from madang.system.http import Http


@dataclass(frozen=True, slots=True)
class Deadlines:
    """The seconds that a call may take."""

    first_byte: float
    idle: float
    total: float


@dataclass(frozen=True, slots=True)
class Call:
    """Where and how to make one request."""

    http: Http
    model: ModelInfo
    api: str
    base_url: str
    deadlines: Deadlines
    key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    temperature: float | None = None
    quirks: frozenset[str] = frozenset()  # how this server differs from its wire's standard; see `quirks.py`

    def __post_init__(self) -> None:
        object.__setattr__(self, "quirks", self.quirks | self.profile.quirks)

    @property
    def profile(self) -> Profile:
        return profile_of(self.model.id)


# The request's history is already fit for any API, and its `max_tokens` is set. A wire raises ModelError.
Wire = Callable[[Call, ModelRequest, Draft], Awaitable[None]]
