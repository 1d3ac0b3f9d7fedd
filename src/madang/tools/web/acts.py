"""What the browser's `act` can do in a page, under OpenClaw's names."""

import asyncio
import re
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from madang.core.codec import dumps
from madang.core.tools import ToolError
from madang.tools.define import Arguments

if TYPE_CHECKING:
    from playwright.async_api import Locator, Page

Kind = Literal["click", "type", "fill", "select", "press", "hover", "scrollIntoView", "wait", "back", "evaluate"]
_MAX_WAIT_MS = 30_000


class FormField(Arguments):
    """One field to fill."""

    ref: str
    value: bool | str
    type: str = ""


class Act(Arguments):
    """One action in the page."""

    kind: Kind
    ref: str = ""
    text: Annotated[str, Field(description="To type, or to wait for")] = ""
    submit: bool = False
    double_click: bool = False
    key: str = ""
    values: tuple[str, ...] = ()
    fields: tuple[FormField, ...] = ()
    time_ms: int = 0
    fn: Annotated[str, Field(description="JavaScript, for evaluate")] = ""
    accept_dialog: Annotated[bool, Field(description="Answer OK if the page asks to confirm")] = False


async def element(page: "Page", ref: str) -> "Locator":
    found = re.fullmatch(r"\[?(?:ref=|@)?((?:f\d+)?e\d+)\]?", ref.strip())
    if not found or not await (locator := page.locator(f"aria-ref={found[1]}")).count():
        raise ToolError(f"The page has no element with the ref {ref!r}. Take a snapshot and use one of its refs.")
    return locator


async def act(page: "Page", asked: Act) -> str | None:
    """Returns the value of a script, as JSON."""
    match asked.kind:
        case "click":
            await (await element(page, asked.ref)).click(click_count=2 if asked.double_click else 1)
        case "type":
            await (box := await element(page, asked.ref)).fill(asked.text)
            if asked.submit:
                await box.press("Enter")
        case "fill":
            if not asked.fields:
                raise ToolError("`fill` needs `fields`, a list of {ref, value}.")
            for box, value in [(await element(page, field.ref), field.value) for field in asked.fields]:
                await _fill(box, value)
        case "select":
            await (await element(page, asked.ref)).select_option(list(asked.values))
        case "press":
            await ((await element(page, asked.ref)) if asked.ref else page.keyboard).press(asked.key)
        case "hover":
            await (await element(page, asked.ref)).hover()
        case "scrollIntoView":
            await (await element(page, asked.ref)).scroll_into_view_if_needed()
        case "wait" if asked.text:
            await page.get_by_text(asked.text).first.wait_for()
        case "wait":
            await asyncio.sleep(min(asked.time_ms or 1000, _MAX_WAIT_MS) / 1000)
        case "back":
            await page.go_back(wait_until="domcontentloaded")
        case "evaluate":
            return dumps(await ((await element(page, asked.ref)) if asked.ref else page).evaluate(asked.fn))
    return None


async def _fill(box: "Locator", value: bool | str) -> None:
    kind = await box.evaluate("box => box.type || box.role || ''")
    if kind in ("checkbox", "radio", "switch"):
        await box.set_checked(str(value).lower() in ("true", "1", "on", "yes"))
    elif kind.startswith("select-"):
        await box.select_option(str(value))
    else:
        await box.fill(str(value))
