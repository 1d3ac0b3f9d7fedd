"""A trace of each run, from the process that runs it. It holds names and numbers, and never what was said."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import requests
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from madang import __version__
from madang.config.snapshot import Config
from madang.core.events import Bus, Event, Finished, ToolFinished, ToolStarted
from madang.core.extensions import Meter
from madang.core.messages import Usage
from madang.core.models import Allowance, ModelInfo, ModelRequest
from madang.core.runs import Run
from madang.core.turn import Turn
from madang.system.network import NetworkPolicy

_MOST_OPEN_RUNS = 1024
_EXPORT_SECONDS = 5


class _PolicySession(requests.Session):
    """Gives the exporter's log the cause and the fix of a proxy's or a certificate's fault."""

    def __init__(self, policy: NetworkPolicy) -> None:
        super().__init__()
        self._policy = policy
        policy.export()

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            return super().send(request, **options)
        except requests.ConnectionError as error:
            raise self._policy.fault_in(error) or error from None


def _provider(config: Config, role: str) -> TracerProvider:
    keys = config.diagnostics.otel
    base = keys.endpoint or config.env.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    url = f"{base.rstrip('/').removesuffix('/v1/traces')}/v1/traces" if base else None
    facts = {"service.name": keys.service_name, "service.version": __version__, "madang.role": role}
    provider = TracerProvider(ParentBasedTraceIdRatio(keys.sample_rate), Resource.create(facts), shutdown_on_exit=False)
    session = _PolicySession(NetworkPolicy(config.env))
    exporter = OTLPSpanExporter(url, headers=keys.headers or None, timeout=_EXPORT_SECONDS, session=session)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


@dataclass(slots=True)
class _Open:
    span: Span
    tools: dict[str, Span] = field(default_factory=dict)

    def end(self) -> None:
        for span in (*self.tools.values(), self.span):
            span.end()


class Traces:
    """Exports a span for each run, model call and tool call."""

    def __init__(self, config: Config, role: str, bus: Bus) -> None:
        self._provider = _provider(config, role)
        self._tracer = self._provider.get_tracer("madang", __version__)
        self._open: dict[str, _Open] = {}
        bus.listen(self._on_event)

    async def begin(self, turn: Turn) -> None:
        run = turn.run
        if run.id not in self._open:  # otherwise it resumes after a wait
            if len(self._open) >= _MOST_OPEN_RUNS:
                self._open.pop(next(iter(self._open))).end()
            span = self._start("invoke_agent", run.agent.id, run.input.parent_run)
            span.set_attributes(
                {"gen_ai.agent.id": run.agent.id, "madang.run.id": run.id, "madang.trigger": run.input.trigger}
            )
            self._open[run.id] = _Open(span)
        if (span := self._open[run.id].span).is_recording():
            turn.record("trace", id=f"{span.get_span_context().trace_id:032x}")

    @asynccontextmanager
    async def metered(
        self, meter: Meter, run: Run, model: ModelInfo, request: ModelRequest
    ) -> AsyncIterator[Allowance]:
        """Puts a span around each call that `meter` allows."""
        async with meter(run, model, request) as allowance:
            span = self._start("chat", model.id, run.id, SpanKind.CLIENT)
            span.set_attributes({"gen_ai.provider.name": model.provider, "gen_ai.request.model": model.id})
            used = list[Usage]()

            def report(usage: Usage) -> None:
                allowance.report(usage)
                used.append(usage)

            try:
                yield Allowance(report, allowance.max_tokens)
            except Exception as error:
                _fail(span, getattr(error, "kind", type(error).__name__))
                raise
            finally:
                _count(span, sum(used, Usage()))
                span.end()

    def _on_event(self, event: Event) -> None:
        if not (run := self._open.get(event.run_id)):
            return
        match event.update:
            case ToolStarted(call_id, name) if call_id not in run.tools:
                run.tools[call_id] = self._start("execute_tool", name, event.run_id)
                run.tools[call_id].set_attribute("gen_ai.tool.name", name)
            case ToolFinished(call_id, _, failed) if span := run.tools.pop(call_id, None):
                if failed:
                    _fail(span, "tool_error")
                span.end()
            case Finished(status=status, error_kind=kind, usage=usage):
                run.span.set_attribute("madang.status", status)
                _count(run.span, usage)
                if status in ("failed", "parked"):
                    _fail(run.span, kind or status)
                self._open.pop(event.run_id).end()

    async def close(self) -> None:
        while self._open:
            self._open.popitem()[1].end()
        await asyncio.to_thread(self._provider.shutdown)

    def _start(self, operation: str, subject: str, parent_run: str | None, kind: SpanKind = SpanKind.INTERNAL) -> Span:
        parent = self._open.get(parent_run or "")
        context = set_span_in_context(parent.span) if parent else Context()
        return self._tracer.start_span(f"{operation} {subject}", context, kind, {"gen_ai.operation.name": operation})


def _count(span: Span, usage: Usage) -> None:
    span.set_attributes({"gen_ai.usage.input_tokens": usage.prompt, "gen_ai.usage.output_tokens": usage.output})


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
