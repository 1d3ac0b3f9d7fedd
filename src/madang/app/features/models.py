"""The API behind `madang models`, and resting keys in `madang status`."""

from aiohttp import web

from madang.app.parts import Parts
from madang.core.codec import Json
from madang.models.report import ModelReport


def install(parts: Parts) -> None:
    async def report_for(request: web.Request) -> ModelReport:
        await parts.config.refresh()
        return ModelReport(parts.models, parts.config.current, request.query.get("agent"))

    async def listing(request: web.Request) -> web.Response:
        report = await report_for(request)
        if provider := request.query.get("provider"):
            models = [{"model": name} for name in await report.offered(provider)]
        elif names := request.query.getall("name", ()):
            models = [await report.model(name) for name in names]
        else:
            models = await report.listed()
        return web.json_response({"agentId": report.agent, "models": models, "providers": await report.providers()})

    async def status(request: web.Request) -> web.Response:
        report = await report_for(request)
        chain = await report.status(probe=request.method == "POST")
        return web.json_response({"agentId": report.agent, "models": chain, "cooldowns": await cooldowns()})

    async def cooldowns() -> list[Json]:
        return parts.models.cooldowns.report()

    parts.routes += [
        web.get("/api/models", listing),
        web.get("/api/models/status", status),
        web.post("/api/models/probe", status),
    ]
    parts.health["cooldowns"] = cooldowns
