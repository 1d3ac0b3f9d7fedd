"""Webhooks, mail triggers and lifecycle hooks. Webhooks and mail are imported when the config first asks for them."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from aiohttp import web

from madang.app.features.cron import alerts_of, jobs_of
from madang.app.features.triggers import destinations_of
from madang.app.parts import Parts
from madang.config.snapshot import Config
from madang.hooks.events import hook_folders
from madang.hooks.notifier import HookNotifier
from madang.hooks.runner import HookRunner
from madang.hooks.turns import TurnHooks
from madang.triggers.outside_runs import HOOK, MAIL, OutsideRuns

if TYPE_CHECKING:
    from madang.triggers.mailwatch.service import MailService
    from madang.triggers.webhooks.api import Webhooks


def install(parts: Parts) -> None:
    runs = parts.shared(outside_runs_of)
    parts.extensions.completion_handlers |= {HOOK: runs.settle, MAIL: runs.settle}
    parts.extensions.turn_starts.append(runs.hold_retry)
    parts.health["hooks"] = partial(_health, parts)
    if parts.role == "gateway":
        parts.webhooks.append(partial(_serve, parts))
        _watch_mail(parts)
    _join_lifecycle(
        parts, HookRunner(parts.config, parts.store.records, parts.clock, parts.extensions.mask, runs.alert)
    )


def outside_runs_of(parts: Parts) -> OutsideRuns:
    async def leave(agent: str, text: str, key: str) -> None:
        await parts.shared(jobs_of).leave_from_outside(agent, text, key)

    destinations = parts.shared(destinations_of)
    alerts = parts.shared(alerts_of)
    return OutsideRuns(parts.config, parts.store, parts.runtime, destinations, alerts, parts.clock, leave)


def _webhooks(parts: Parts) -> "Webhooks":
    from madang.triggers.webhooks.api import Webhooks

    async def gmail_push(push: Any) -> None:
        await parts.shared(_mail).gmail_push(push)

    return Webhooks(parts.config, parts.shared(outside_runs_of), parts.runtime, parts.models, parts.clock, gmail_push)


def _mail(parts: Parts) -> "MailService":
    from madang.triggers.mailwatch.handler import MailParts
    from madang.triggers.mailwatch.service import MailService

    runs = parts.shared(outside_runs_of)
    return MailService(
        MailParts(parts.config, parts.store.records, runs, parts.clock, parts.extensions.mask), parts.http
    )


async def _serve(parts: Parts, request: web.Request) -> web.Response | None:
    await parts.config.refresh()
    base = f"{parts.config.current.hooks.path}/"
    if not request.path.startswith(base):
        return None
    return await parts.shared(_webhooks).handle(request, request.path.removeprefix(base).strip("/"))


def _has_mail(config: Config) -> bool:
    hooks = config.hooks
    return bool(hooks.imap.accounts or hooks.gmail.client_id or hooks.gmail.refresh_token)


def _watch_mail(parts: Parts) -> None:
    serving = used = False

    def follow(config: Config) -> None:
        nonlocal used
        if serving and (used := used or _has_mail(config)):
            parts.shared(_mail).follow(config)

    @asynccontextmanager
    async def service() -> AsyncIterator[None]:
        nonlocal serving
        serving = True
        try:
            follow(parts.config.current)
            yield
        finally:
            serving = False
            if used:
                await parts.shared(_mail).close()

    parts.config.listen(follow)
    parts.services["mail"] = service


def _join_lifecycle(parts: Parts, runner: HookRunner) -> None:
    extensions = parts.extensions
    turns = TurnHooks(runner)
    news = HookNotifier(runner, parts.store, parts.runtime)
    extensions.file_filters.append(turns.files)
    extensions.preambles.append(turns.context)
    extensions.tool_gates.append(turns.guard)
    extensions.turn_starts.append(turns.guard_command)
    extensions.path_guards.append(turns.protect)
    extensions.command_watchers.append(news.command)
    extensions.on_received.append(news.received)
    extensions.on_delivery.append(news.sent)
    extensions.on_reset.append(news.reset)
    extensions.on_compaction.append(news.compaction)
    parts.resources.append(lambda: aclosing(runner))
    if parts.role == "gateway":
        parts.services["lifecycle hooks"] = news.gateway


async def _health(parts: Parts) -> list[str]:
    config = parts.config.current
    if not (config.hooks.enabled or _has_mail(config) or hook_folders(config, None)):
        return []
    from madang.triggers.status import summary

    return await summary(config, parts.store.records, parts.clock.now())
