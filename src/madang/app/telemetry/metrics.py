"""Prometheus metrics. Counters follow live events; gauges are read from the store at each scrape."""

import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from cachetools import LRUCache
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from madang.core.codec import Json
from madang.core.delivery import Delivery
from madang.core.events import Event, Finished, Retrying, Started, ToolFinished
from madang.runtime.cluster.roster import workers
from madang.runtime.services import Services

_SECONDS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 1800)
_MOST_OPEN_RUNS = 4096
_MOST_TOOL_NAMES = 200  # a model can make names up, and each would be a series


class Metrics:
    """Counts what happens, and answers a scrape."""

    def __init__(self, services: Services, accounts: Callable[[], Awaitable[list[Json]]]) -> None:
        self._store = services.store
        self._account_statuses = accounts
        self._began: LRUCache[str, float] = LRUCache(_MOST_OPEN_RUNS)
        self._tool_names: set[str] = set()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="madang", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="madang", registry=registry)

        self._runs = counter("runs", "Runs that ended.", "agent", "trigger", "status")
        self._tokens = counter("tokens", "Tokens of the runs that ended.", "agent", "kind")
        self._cost = counter("cost_usd", "Their cost, where a price is known.", "agent")
        self._tools = counter("tool_calls", "Tool calls that ended.", "tool", "status")
        self._retries = counter("model_retries", "Model calls that failed and were made again.", "agent")
        self._deliveries = counter("deliveries", "Messages sent, or given up on.", "channel", "state")
        self._seconds = Histogram(
            "madang_run_seconds", "From a run's start to its end.", ("agent",), buckets=_SECONDS, registry=registry
        )
        self._inbox = gauge("inbox", "Inputs that are not answered yet.", "state")
        self._outbox = gauge("outbox", "Messages that are not delivered.", "state")
        self._accounts = gauge("account_up", "1 while a chat account is connected.", "channel", "account")
        self._workers = gauge("workers", "Live workers.") if services.config.current.storage.url else None
        services.bus.listen(self._on_event)

    def _on_event(self, event: Event) -> None:
        agent = event.session.agent
        match event.update:
            case Started():
                self._began.setdefault(event.run_id, time.monotonic())  # a run that resumes starts again
            case Retrying():
                self._retries.labels(agent).inc()
            case ToolFinished(name=name, is_error=failed):
                if len(self._tool_names) < _MOST_TOOL_NAMES:
                    self._tool_names.add(name)
                self._tools.labels(name if name in self._tool_names else "other", "error" if failed else "ok").inc()
            case Finished(status=status, usage=usage):
                self._runs.labels(agent, event.trigger, status).inc()
                for kind in ("input", "output", "cache_read", "cache_write"):
                    self._tokens.labels(agent, kind).inc(max(getattr(usage, kind), 0))
                self._cost.labels(agent).inc(max(usage.cost_usd or 0, 0))
                if (began := self._began.pop(event.run_id, None)) is not None:
                    self._seconds.labels(agent).observe(time.monotonic() - began)

    async def on_delivery(self, delivery: Delivery) -> None:
        self._deliveries.labels(delivery.destination.channel, delivery.state).inc()

    async def scrape(self, _: web.Request) -> web.Response:
        store = self._store
        inputs = await store.inbox.depth()
        messages = await store.outbox.depth()
        for state in ("pending", "running", "paused"):
            self._inbox.labels(state).set(inputs[state])
        for state in ("pending", "failed"):
            self._outbox.labels(state).set(messages[state])
        accounts = await self._account_statuses()
        self._accounts.clear()
        for each in (each for each in accounts if each["state"] != "disabled"):
            self._accounts.labels(each["channel"], each["account"]).set(each["state"] == "ready")
        if self._workers:
            self._workers.set(len(await store.db.transact(workers)))
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
