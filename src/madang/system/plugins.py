"""The one door for channels, tools and wires, built in or third party: Python entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from madang.core.errors import MadangError, NotFoundError


@cache
def installed() -> dict[str, dict[str, EntryPoint]]:
    """By group, then by name. One look serves every group, as it reads a file of each installed package."""
    points = entry_points()
    return {
        group: {point.name: point for point in sorted(points.select(group=group), key=lambda point: point.name)}
        for group in points.groups
        if group.startswith("madang.")
    }


def registered(group: str) -> dict[str, EntryPoint]:
    """The plugins of a group by name, without importing any."""
    return installed().get(group, {})


def load(group: str, name: str) -> Any:
    """Import one plugin. This can take a while, so call it off the event loop."""
    points = registered(group)
    if name not in points:
        raise NotFoundError(f"No plugin named {name!r} is installed for {group}. Installed: {', '.join(points)}.")
    try:
        return points[name].load()
    except Exception as error:
        raise MadangError(f"The plugin {name!r} ({points[name].value}) failed to load: {error!r}.") from error
