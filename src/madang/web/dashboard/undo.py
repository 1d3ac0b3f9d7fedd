"""Undoing from a run's page."""

from aiohttp import web
from pydantic import BaseModel

from madang.core.codec import Json
from madang.runtime.services import Services
from madang.undo.undoer import Undoer
from madang.web.server import read_body


class _Order(BaseModel):
    id: str
    preview: bool = False
    keep: bool = False  # what conflicts


async def undo(services: Services, undoer: Undoer, request: web.Request) -> Json:
    """For a run that is undone, it takes back that undo."""
    order = await read_body(request, _Order)
    earlier = await undoer.undos.undone_by(order.id)
    report = await undoer.undo(earlier or order.id, dry_run=order.preview, keep_conflicts=order.keep)
    services.bus.announce("jobs")
    answer: Json = services.extensions.mask.data(report.to_json())
    return answer | {"redo": bool(earlier)}
