"""The `image_generate` tool. Its pictures go out with the turn's reply."""

import asyncio
import base64
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import Field

from madang.config.snapshot import Config
from madang.core.identity import Destination
from madang.core.messages import ToolCall
from madang.core.models import ModelError, ModelInfo
from madang.core.runs import Run
from madang.core.tools import Tool, ToolContext, ToolError, Toolset
from madang.imagegen.maker import ImageMaker
from madang.imagegen.order import ImageOrder
from madang.runtime.reply_files import attach
from madang.runtime.services import Services
from madang.spending.meter import BudgetError, SpendingMeter
from madang.system.images import image_type, pictures_of
from madang.tools.define import Arguments, tool
from madang.tools.web.addresses import Network

_MAX_REFERENCES = 5
_MAX_REFERENCE_BYTES = 50 << 20
_SENT_WHOLE_BYTES = 3 << 20
_LONGEST_WAIT_MS = 600_000
Background = Literal["transparent", "opaque", "auto"]


class OpenAIImageOptions(Arguments):
    """Hints that only OpenAI's API takes."""

    background: Background | None = None
    moderation: Literal["low", "auto"] | None = None
    output_compression: int | None = None
    user: str | None = None


class ImageTool(Toolset):
    """The `image_generate` tool, which an agent has once a provider can make pictures for it."""

    def __init__(
        self,
        services: Services,
        meter: SpendingMeter,
        network: Network,
        service_without_files: Callable[[Config, Destination | None], str | None],
    ) -> None:
        self._service_without_files = service_without_files
        self._services = services
        self._maker = ImageMaker(services, meter)
        self._network = network

    async def offered(self, run: Run) -> Sequence[Tool]:
        """A key that was set for chat adds nothing to the request: the tool is then found by search."""
        if self._services.config.current.settings(run.agent.id).media_models.image.primary:
            return [replace(each, deferred=False) for each in self.tools]
        return self.tools if await self._maker.models(run.agent.id) else ()

    @tool(group="media", effects=["reads_files", "uses_network", "sends_messages"], deferred=True)
    async def image_generate(
        self,
        ctx: ToolContext,
        prompt: str = "",
        action: Literal["generate", "list"] = "generate",
        image: Annotated[str, "Path or URL of a picture to edit"] = "",
        images: tuple[str, ...] = (),
        model: str = "",
        size: Annotated[str, Field(pattern=r"^([1-9]\d{1,3}x[1-9]\d{1,3}|auto)?$"), "As 1536x1024"] = "",
        aspect_ratio: Annotated[str, Field(pattern=r"^([1-9][0-9]?(\.\d+)?:[1-9][0-9]?(\.\d+)?)?$"), "As 16:9"] = "",
        resolution: Literal["1K", "2K", "4K"] | None = None,
        quality: Literal["low", "medium", "high", "auto"] | None = None,
        output_format: Literal["png", "jpeg", "webp"] | None = None,
        background: Background | None = None,
        count: Annotated[int, Field(ge=1, le=4)] = 1,
        filename: str = "",
        timeout_ms: int = 0,
        openai: OpenAIImageOptions | None = None,
    ) -> str:
        """Draw, generate or edit a picture, photo or illustration. It is sent with your reply automatically."""
        agent = ctx.run.agent.id
        models = await self._maker.models(agent)
        names = ", ".join(map(str, models))
        if action == "list":
            return f"Image models, in the order tried: {names}."
        if title := self._service_without_files(self._services.config.current, ctx.run.input.destination):
            raise ToolError(f"No picture was made, as {title} takes no files from a bot. Tell the person so.")
        if not prompt.strip():
            raise ToolError("Give a prompt that describes the picture, or the change.")
        if not (models := [each for each in models if model in ("", each.id, str(each))]):
            raise ToolError(f"{model} is not set up. Use one of {names}. The owner can add it to mediaModels.image.")
        if len(sources := list(dict.fromkeys(filter(None, (image, *images))))) > _MAX_REFERENCES:
            raise ToolError(f"Give at most {_MAX_REFERENCES} pictures.")
        options = {"quality": quality, "output_format": output_format, "background": background}
        options |= openai.model_dump(exclude_none=True) if openai else {}
        order = ImageOrder(
            prompt=prompt,
            references=tuple([each for source in sources for each in await self._reference(ctx, source)]),
            count=count,
            size=size,
            aspect_ratio=aspect_ratio,
            resolution=resolution or "",
            options={name: value for name, value in options.items() if value is not None},
        )
        usual = self._services.config.current.settings(agent).media_models.image.timeout_ms
        seconds = (min(timeout_ms, _LONGEST_WAIT_MS) if timeout_ms > 0 else usual) / 1000
        return await self._first_that_can(ctx, models, order, seconds, PurePath(filename).stem or "image")

    async def _first_that_can(
        self, ctx: ToolContext, models: Sequence[ModelInfo], order: ImageOrder, seconds: float, stem: str
    ) -> str:
        paths: list[str] = []
        notes: list[str] = []
        for model in models:
            try:
                async for made in self._maker.make(ctx.run, model, order, seconds):
                    kinds = [(kind, data) for data in made.pictures if (kind := image_type(data))]
                    if not kinds:
                        raise ModelError("request", f"{model} made no picture. {made.remark[:500]}".strip())
                    notes += [f"{model}: {made.remark[:500]}"] if made.remark else []
                    for kind, data in kinds:
                        name = f"{stem}{f'-{len(paths) + 1}' if order.count > 1 else ''}.{kind.removeprefix('image/')}"
                        paths.append(str(await attach(ctx, self._services.config.current, name, data)))
            except (ModelError, BudgetError) as error:
                notes.append(str(error))
                if error.kind == "request":  # such as a prompt that was refused, which is not for another to try
                    break
            if paths:
                break
        if not paths:
            raise ToolError(" ".join(notes))
        lead = f"Made with {model}. It goes out with your reply, so do not send it yourself. Its path, for edits:"
        return "\n".join([lead, *paths, *dict.fromkeys(notes)])

    async def _reference(self, ctx: ToolContext, source: str) -> list[tuple[str, bytes]]:
        if source.startswith(("http://", "https://")):
            from madang.tools.web.downloads import download_file

            for gate in self._services.extensions.tool_gates:
                await gate(ctx, ToolCall(ctx.call_id, "web_fetch", {"url": source}))
            config = self._services.config.current
            _, data = await download_file(config, self._network, ctx.run, source, _MAX_REFERENCE_BYTES)
        else:
            data = await asyncio.to_thread(_read, ctx, source)
        # A PNG keeps its transparency and detail. A photo is turned upright and loses its place of origin.
        if image_type(data) == "image/png" and len(data) <= _SENT_WHOLE_BYTES:
            return [("image/png", data)]
        return [(each.media_type, base64.b64decode(each.data)) for each in await pictures_of(data)]


def _read(ctx: ToolContext, name: str) -> bytes:
    path = ctx.resolve(name, "read")
    if not path.is_file() or path.stat().st_size > _MAX_REFERENCE_BYTES:
        raise ToolError(f"{name} is not a file of up to {_MAX_REFERENCE_BYTES >> 20} MB.")
    return path.read_bytes()
