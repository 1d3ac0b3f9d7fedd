"""Whether each agent's models could be called: keys for an API, the program and its login for a CLI."""

from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from madang.backends import descriptors
from madang.backends.checks import ProgramChecks
from madang.config.keys import normal_id
from madang.config.live import LiveConfig
from madang.config.running.pidfile import presence
from madang.config.snapshot import Config
from madang.core.clock import SystemClock
from madang.core.models import ModelInfo, RequestMeter
from madang.findings import Finding
from madang.models.detect import ollama, why_not_ollama
from madang.models.endpoints import find_endpoint
from madang.models.pool import ModelPool
from madang.models.providers import OLLAMA
from madang.models.report import ModelReport
from madang.spending.ledger import SpendingLedger
from madang.spending.meter import SpendingMeter
from madang.store import open_store
from madang.system.http import Http


async def check_models(config: Config, agents: Iterable[str], *, probe: bool = False) -> list[Finding]:
    """`probe` also sends each API model one short request, which counts as spending."""
    found: list[Finding] = []
    programs = ProgramChecks(config)
    async with Http(config.env) as http, AsyncExitStack() as stack:
        pool = ModelPool(LiveConfig(config), http, SystemClock())
        pool.backend_resolvers.append(partial(descriptors.resolve, config))
        pool.overrides.append(partial(descriptors.runtime_model, config))
        meter = None
        if probe:
            ledger = SpendingLedger((await stack.enter_async_context(open_store(config))).db)
            meter = SpendingMeter(LiveConfig(config), ledger, SystemClock(), pool.price, None)
        for agent in agents:
            metered = partial(_metered, meter, agent) if meter else None
            chain = await ModelReport(pool, config, agent).status(probe=probe, meter=metered)
            if not chain:
                fix = "Run `madang onboard`, or `madang models set PROVIDER/MODEL`."
                fix = fix if await ollama(config.env) else await why_not_ollama(config.env) or fix
                found.append(Finding("model.missing", "error", f"{agent} has no model.", fix))
            for position, model in enumerate(chain):
                name = model["model"]
                if model.get("backend") in ("cli", "acp"):
                    faults = await programs.behind(agent, pool.find(agent, name))
                elif model["problem"] and not name.startswith("local/"):  # the engine is set up on first use
                    faults = [_unusable(config, agent, name, model["problem"], probed=probe)]
                elif await _is_ollama_without_tools(pool, config, agent, name):
                    message = f"{agent} uses {name}, which cannot call tools, so it can only chat."
                    fix = "Choose one that can, such as `ollama pull qwen3.5:4b`, with `madang models set`."
                    faults = [Finding("model.no-tools", "warning", message, fix)]
                else:
                    continue
                # The agent answers without its fallbacks.
                found += [replace(f, severity="warning") if position and f.severity == "error" else f for f in faults]
            if any(each.type == "acp" and normal_id(each.agent_id) == agent for each in config.bindings):
                found += await programs.acp(agent)
    return found


async def _is_ollama_without_tools(pool: ModelPool, config: Config, agent: str, name: str) -> bool:
    """No other provider is asked."""
    provider, _, model_id = name.partition("/")
    endpoint = find_endpoint(config, provider)
    is_ollama = provider == "ollama" or bool(endpoint and endpoint.api(model_id) == OLLAMA)
    return is_ollama and not await pool.calls_tools(agent, pool.find(agent, name))


def _metered(meter: SpendingMeter, agent: str, model: ModelInfo) -> RequestMeter:
    return partial(meter.command, agent, model)


def _unusable(config: Config, agent: str, model: str, problem: str, *, probed: bool) -> Finding:
    if presence(config.home) and not probed:
        message = f"{agent} cannot use {model} with this shell's variables. `madang models status` asks the gateway."
        return Finding("model.unusable", "warning", message, problem)
    return Finding("model.unusable", "error", f"{agent} cannot use {model}.", problem)
