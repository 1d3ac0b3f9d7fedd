"""The dashboard. Nothing of it is imported until a browser asks."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from madang.app.features.rights import approvals_of
from madang.app.parts import Parts
from madang.core.runs import Run
from madang.core.tools import Access
from madang.web.dashboard import API, TOKEN_PREFIX, uploads_folder

if TYPE_CHECKING:
    from madang.web.dashboard.site import DashboardSite


def install(parts: Parts) -> None:
    async def admits(request: web.Request, token: str) -> bool:
        ours = token.startswith(TOKEN_PREFIX) or request.path.startswith(API)
        return ours and await parts.shared(_site).auth.admits(request, token)

    async def page(request: web.Request) -> web.Response:
        return await parts.shared(_site).page(request)

    async def call(request: web.Request) -> web.Response:
        return await parts.shared(_site).call(request)

    def uploads(run: Run, access: Access) -> list[Path]:
        folder = uploads_folder(parts.config.current, run.session)
        return [folder] if access == "read" and folder.is_dir() else []

    parts.extensions.path_roots.append(uploads)
    if parts.role != "worker":
        parts.passes.append(admits)
        parts.open_routes += [web.get("/", page), web.get("/dashboard/{file:.+}", page)]
        parts.routes.append(web.route("*", API + "{name}", call))


def _site(parts: Parts) -> "DashboardSite":
    from madang.app.status import live_status
    from madang.web.dashboard.site import DashboardSite
    from madang.web.dashboard.sources import Sources

    approvals = parts.shared(approvals_of)
    mask = parts.extensions.mask
    status = partial(live_status, parts)
    return DashboardSite(Sources(parts.config, parts.store, parts.clock, parts.runtime, approvals, mask, status))
