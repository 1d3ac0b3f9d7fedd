"""The route of `madang models check`."""

from functools import partial

from aiohttp import web

from madang.core.errors import MadangError
from madang.models.check import STEPS, ModelCheck, versions
from madang.models.endpoints import find_endpoint
from madang.runtime.services import Services
from madang.spending.meter import SpendingMeter
from madang.web.server import reply


async def check(services: Services, meter: SpendingMeter, request: web.Request) -> web.Response:
    """A GET says what each `step` would cost on each model. A POST runs one `step` on one model."""
    await services.config.refresh()
    config = services.config.current
    pool = services.models
    query = request.query
    agent = config.agent(query.get("agent")).id
    steps = query.getall("step", STEPS)
    tokens = query.get("windowTokens", "0")
    if not set(steps) <= set(STEPS) or not tokens.isdecimal():
        raise MadangError(f"A step is one of {', '.join(STEPS)}, and windowTokens is a number.")
    checks = []
    for named in [pool.resolve(agent, name) for name in query.getall("name", ())] or pool.chain(agent):
        model = await pool.fitted(agent, named)
        endpoint = find_endpoint(config, model.provider)
        metered = partial(meter.command, agent, model)
        checks.append(ModelCheck(pool, agent, model, endpoint=endpoint, meter=metered, window_tokens=int(tokens)))
    if request.method == "POST":
        return reply(services.extensions.mask.data(await checks[0].run(steps[0])))
    return reply({**versions(), "models": [await each.plan(steps) for each in checks]})
