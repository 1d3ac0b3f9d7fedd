"""Whether each agent's models could be called: keys for an API, the program and its login for a CLI."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from madang.backends import descriptors
from madang.backends.checks import ProgramChecks
from madang.config.keys import normal_id
from madang.config.live import LiveConfig
from madang.config.running.pidfile import presence
from madang.config.snapshot import Config
from madang.core.clock import SystemClock
from madang.findings import Finding
from madang.models.pool import ModelPool
from madang.models.report import ModelReport
from madang.system.http import Http


async def check_models(config: Config, agents: Iterable[str], *, probe: bool = False) -> list[Finding]:
    """`probe` also sends each API model one short request."""
    found: list[Finding] = []
    programs = ProgramChecks(config)
    async with Http(config.env) as http:
        pool = ModelPool(LiveConfig(config), http, SystemClock())
        pool.backend_resolvers.append(partial(descriptors.resolve, config))
        pool.overrides.append(partial(descriptors.runtime_model, config))
        for agent in agents:
            chain = await ModelReport(pool, config, agent).status(probe=probe)
            if not chain:
                fix = "Run `madang onboard`, or `madang models set PROVIDER/MODEL`."
                found.append(Finding("model.missing", "error", f"{agent} has no model.", fix))
            for position, model in enumerate(chain):
                name = model["model"]
                if model.get("backend") in ("cli", "acp"):
                    faults = await programs.behind(agent, pool.find(agent, name))
                elif model["problem"] and not name.startswith("local/"):  # the engine is set up on first use
                    faults = [_unusable(config, agent, name, model["problem"], probed=probe)]
                else:
                    continue
                # The agent answers without its fallbacks.
                found += [replace(f, severity="warning") if position and f.severity == "error" else f for f in faults]
            if any(each.type == "acp" and normal_id(each.agent_id) == agent for each in config.bindings):
                found += await programs.acp(agent)
    return found


def _unusable(config: Config, agent: str, model: str, problem: str, *, probed: bool) -> Finding:
    if presence(config.home) and not probed:
        message = f"{agent} cannot use {model} with this shell's variables. `madang models status` asks the gateway."
        return Finding("model.unusable", "warning", message, problem)
    return Finding("model.unusable", "error", f"{agent} cannot use {model}.", problem)
