"""The state of each lifecycle hook, for `madang hooks list` and the doctor."""

import asyncio

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.hooks.catalogue import BEFORE_TOOL, find_hooks
from madang.hooks.runner import FAILURES
from madang.store.records import Records
from madang.tools.unmatched import unmatched


async def lifecycle_status(config: Config, records: Records, agent: str | None = None) -> list[Json]:
    failures = await records.all(FAILURES)
    hooks = await asyncio.to_thread(find_hooks, config, agent)
    guarded = {hook.folder: hook.tools for hook in hooks if hook.wants(BEFORE_TOOL, None)}
    hints = await unmatched(config, records, (name for names in guarded.values() for name in names))
    return [
        {
            "name": hook.name,
            "description": hook.description,
            "location": str(hook.folder),
            "events": hook.events,
            "tools": hook.tools,
            "state": "off" if hook.off else "broken" if hook.problem else "ready",
            "reason": hook.off or hook.problem,
            "warnings": [
                f'"{name}" in `tools` matches no tool, so it guards nothing.{hints[name]}'
                for name in guarded.get(hook.folder, ())
                if name in hints
            ]
            + list(() if hook.off else hook.warnings),
            "lastFailure": failures.get(str(hook.folder)),
        }
        for hook in hooks
    ]
