"""Chooses the models that make an agent's pictures, and calls one within the spending caps."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace

from madang.core.errors import MadangError
from madang.core.models import ModelError, ModelInfo
from madang.core.runs import Run
from madang.imagegen.order import ImageOrder, MadeImages
from madang.models.endpoints import find_endpoint
from madang.models.prices import priced
from madang.models.wire import Call
from madang.runtime.services import Services
from madang.spending.meter import SpendingMeter

_USUAL_MODELS = {"openai": "gpt-image-2.6-flare", "google": "gemini-3.1-flash-image"}


@dataclass(frozen=True, slots=True)
class ImageMaker:
    """Makes pictures with an agent's own keys."""

    services: Services
    meter: SpendingMeter

    async def models(self, agent: str) -> list[ModelInfo]:
        """Those in `mediaModels.image`. With none there, the usual one of each vendor that the agent has a key for."""
        config = self.services.config.current
        pool = self.services.models
        choice = config.settings(agent).media_models.image
        if names := list(filter(None, (choice.primary, *choice.fallbacks))):
            return [ModelInfo(*name.partition("/")[::2]) for name in names]
        found = []
        for provider, id in _USUAL_MODELS.items():
            model = ModelInfo(provider, id)
            endpoint = find_endpoint(config, provider)
            if endpoint and endpoint.base_url == endpoint.known.base_url and pool.allows(agent, model):
                with suppress(MadangError):
                    await pool.keyring.keys(config, agent, endpoint)
                    found.append(model)
        return found

    async def make(self, run: Run, model: ModelInfo, order: ImageOrder, seconds: float) -> AsyncIterator[MadeImages]:
        """One answer for each request, so that what is paid for is kept if a later request fails."""
        from madang.imagegen.wires import GEMINI_IMAGES, OPENAI_IMAGES, image_price

        config = self.services.config.current
        pool = self.services.models
        if not (model.id and (endpoint := find_endpoint(config, model.provider))):
            raise ModelError("setup", f"{model} names no known provider. Write mediaModels.image as provider/model.")
        endpoint.check(model.id)
        keys = await pool.keyring.keys(config, run.agent.id, endpoint)
        headers = {name.lower(): value for name, value in endpoint.settings.headers.items() if value}
        api = endpoint.api(model.id)
        call = Call(
            self.services.http, model, api, endpoint.base_url, endpoint.deadlines, key=keys[0].value, headers=headers
        )
        wire = GEMINI_IMAGES if "google" in (model.provider, call.api.partition("-")[0]) else OPENAI_IMAGES
        price = await pool.price(model)
        if not ((row := endpoint.row(model.id)) and row.cost):
            price = image_price(model.id, price)
        for each in [replace(order, count=1)] * order.count if wire.one_at_a_time else [order]:
            most = priced(wire.most(each), price)
            async with self.meter.media(run, model, most) as report:
                try:
                    made = await asyncio.wait_for(wire.ask(call, each), seconds)
                except TimeoutError:
                    raise ModelError("timeout", f"{model} made no picture in {seconds:g} s (timeoutMs).") from None
                except (ValueError, LookupError, TypeError, AttributeError):
                    raise ModelError("malformed", f"The answer of {model} holds no picture in Base64.") from None
                report(priced(made.usage, price) if made.usage else replace(most, estimated=most.total))
            if order.options and not wire.takes_options:
                made = replace(made, remark=f"{made.remark} It has no setting for: {', '.join(order.options)}.".strip())
            yield made
