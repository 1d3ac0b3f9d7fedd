"""What is asked of an image model, and what comes back."""

import math
import re
from dataclasses import dataclass, field

from madang.core.codec import Json
from madang.core.messages import Usage

_EDGES = {"1K": 1024, "2K": 2048, "4K": 3840}


@dataclass(frozen=True, slots=True)
class ImageOrder:
    """A prompt, the pictures to work from, and hints. An empty hint is left to the provider."""

    prompt: str
    references: tuple[tuple[str, bytes], ...] = ()  # each with its media type
    count: int = 1
    size: str = ""
    aspect_ratio: str = ""
    resolution: str = ""
    options: Json = field(default_factory=dict)  # in OpenAI's spelling, such as `quality`

    @property
    def ratio(self) -> float | None:
        """Width over height."""
        sides = re.split("[x:]", self.aspect_ratio or self.size)
        return float(sides[0]) / float(sides[1]) if len(sides) == 2 else None

    @property
    def pixels(self) -> int:
        if "x" in self.size:
            return math.prod(map(int, self.size.split("x")))
        return _EDGES.get(self.resolution, 1024) ** 2


@dataclass(frozen=True, slots=True)
class MadeImages:
    """A provider's answer. `usage` is None if it reported none."""

    pictures: list[bytes]
    usage: Usage | None
    remark: str = ""  # its own words, or why there is no picture
