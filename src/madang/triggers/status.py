"""The state of the webhooks and the watched mailboxes, from the config, the files and the store."""

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.hooks.status import lifecycle_status
from madang.runtime.services import Services
from madang.store.records import Records
from madang.triggers.mailwatch.handler import STATUS
from madang.triggers.mailwatch.service import mailboxes
from madang.triggers.webhooks.auth import why_closed


def webhook_status(config: Config) -> Json:
    hooks = config.hooks
    names = ["wake", "agent", *(it.match.path or "*" for it in hooks.mappings), *hooks.presets]
    routes = [f"{hooks.path}/{name.strip('/')}" for name in dict.fromkeys(names)] if hooks.enabled else []
    return {"enabled": hooks.enabled, "routes": routes, "problem": why_closed(config) if hooks.enabled else None}


async def mail_status(config: Config, records: Records) -> list[Json]:
    """As each watcher last reported it."""
    stored = await records.all(STATUS)
    blank: Json = {"state": "not started", "problem": None, "at": None, "refused": []}
    return [{"name": name, **blank, **stored.get(name, {})} for name in mailboxes(config)]


async def hooks_health(services: Services) -> list[str]:
    """For `madang status`: each mailbox, and whatever else is wrong."""
    config = services.config.current
    records = services.store.records
    lines = [problem] if (problem := webhook_status(config)["problem"]) else []
    for mailbox in await mail_status(config, records):
        lines.append(f"{mailbox['name']}: {mailbox['state']}. {mailbox['problem'] or ''}".strip())
    try:
        hooks = await lifecycle_status(config, records)
    except MadangError as error:
        return [*lines, str(error)]
    for hook in hooks:
        if hook["state"] == "broken":
            lines.append(f"{hook['name']} cannot run. {hook['reason']}")
        elif (failure := hook["lastFailure"]) and services.clock.now() - failure["at"] < 86400:
            lines.append(f"{hook['name']} failed within the last day. {failure['error']}")
        lines += [f"{hook['name']}: {warning}" for warning in hook["warnings"]]
    return lines
