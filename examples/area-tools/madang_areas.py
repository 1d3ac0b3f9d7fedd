"""Converts floor areas to pyeong: a tool for the agent, and a chat command for people."""

from typing import Annotated

from madang.core.commands import command
from madang.core.errors import MadangError
from madang.core.runs import Input
from madang.core.tools import ToolContext, ToolError
from madang.tools.define import tool


@tool(group="areas", aliases=["pyeong"], effects=[], repeatable=True)
async def to_pyeong(ctx: ToolContext, square_metres: Annotated[float, "Floor area"]) -> str:
    """Convert an area to pyeong."""
    if square_metres < 0:
        raise ToolError("An area cannot be negative.")
    return f"{square_metres * 121 / 400:.1f}"


@command(aliases=["평"], owner_only=False)
async def pyeong(input: Input, rest: str) -> str:
    """Convert square metres to pyeong."""
    try:
        return f"{float(rest) * 121 / 400:.1f} pyeong"
    except ValueError:
        raise MadangError("Give the square metres, as in /pyeong 84.") from None


tools = [to_pyeong]
commands = [pyeong]
