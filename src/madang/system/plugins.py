"""Python entry points, through which channels, tools, chat commands and wires register, built in or third party."""

from collections.abc import Callable, Iterable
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


def load_all(group: str, accept: Callable[[list[Any], bool], None]) -> dict[str, str]:
    """Gives `accept` what each plugin exports and whether it is built in, the built-in ones first.

    Returns what went wrong, by plugin. A third party's failure leaves the others working; one of ours is raised.
    """
    problems = {}
    for point in sorted(registered(group).values(), key=lambda point: not _is_built_in(point)):
        try:
            exported = point.load()
            accept(list(exported) if isinstance(exported, Iterable) else [exported], _is_built_in(point))
        except (Exception, SystemExit) as error:
            if _is_built_in(point):
                raise
            reason = str(error) if isinstance(error, MadangError) else f"It failed: {error!r}."
            problems[point.name] = (
                f"The plugin {point.name!r} ({point.value}) is left out. {reason} Fix or uninstall it, then restart."
            )
    return problems


def _is_built_in(point: EntryPoint) -> bool:
    return point.module.startswith("madang.")
