"""The routes behind `madang models`."""

from aiohttp import web

from madang.models.report import ModelReport
from madang.runtime.services import Services
from madang.web.server import reply


async def listing(services: Services, request: web.Request) -> web.Response:
    report = await _report(services, request)
    if provider := request.query.get("provider"):
        models = [{"model": name} for name in await report.offered(provider)]
    elif names := request.query.getall("name", ()):
        models = [await report.model(name) for name in names]
    else:
        models = await report.listed()
    return reply({"agentId": report.agent, "models": models, "providers": await report.providers()})


async def status(services: Services, request: web.Request) -> web.Response:
    """A POST also calls each model."""
    report = await _report(services, request)
    chain = await report.status(probe=request.method == "POST")
    return reply({"agentId": report.agent, "models": chain, "cooldowns": services.models.cooldowns.report()})


async def _report(services: Services, request: web.Request) -> ModelReport:
    await services.config.refresh()
    return ModelReport(services.models, services.config.current, request.query.get("agent"))
