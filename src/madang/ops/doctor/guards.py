"""Hooks and lists that are meant to hold a tool back, and do not."""

from madang.config.keys import show_key
from madang.config.loading.tool_lists import tool_lists, tool_name_problem
from madang.config.openclaw.tools import OPENCLAW_TOOLS
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.findings import Finding
from madang.hooks.status import lifecycle_status
from madang.store.records import Records
from madang.tools.unmatched import unmatched


async def check_hooks(config: Config, records: Records) -> list[Finding]:
    try:
        hooks = await lifecycle_status(config, records)
    except MadangError as error:
        return [Finding("hook.broken", "error", "The hooks cannot be read.", str(error))]
    found = []
    for hook in hooks:
        name = hook["name"]
        fix = f"Put that right in {hook['location']}."
        if hook["state"] == "broken":
            found.append(Finding("hook.broken", "error", f"The hook {name} cannot run. {hook['reason']}", fix))
        found += [Finding("hook.tools", "warning", f"The hook {name}: {it}", fix) for it in hook["warnings"]]
    return found


async def check_denials(config: Config, records: Records) -> list[Finding]:
    # An imported config may deny a tool that only OpenClaw has, and a near miss is a warning of the config already.
    entries = [
        (path, name)
        for path, names in tool_lists(config)
        if path[-1] == "deny" or path[0] == "approvals"
        for name in names
        if name not in OPENCLAW_TOOLS and not tool_name_problem(name)
    ]
    hints = await unmatched(config, records, (name for _, name in entries))
    fix = "Correct the name, or remove it."
    return [
        Finding("tools.unmatched", "warning", f'"{name}" in {show_key(path)} matches no tool.{hints[name]}', fix)
        for path, name in entries
        if name in hints
    ]
