"""The programs that Madang knows how to start without being told."""

from pathlib import Path, PurePath
from typing import TypeVar

from madang.config.schema.backends import AcpOptions, CliBackend, Program
from madang.config.schema.bindings import AcpBinding
from madang.config.snapshot import Config
from madang.core.models import ModelInfo
from madang.core.runs import Run

P = TypeVar("P", bound=Program)
CLAUDE = "claude-cli"
CODEX = "codex-cli"
_WINDOW = 200_000

ACP_AGENTS = {
    "claude": ("claude-agent-acp",),
    "codex": ("codex-acp",),
    "gemini": ("gemini", "--acp"),
    "opencode": ("opencode", "acp"),
}
# Codex cannot ask for approval in `exec` mode, so its shell is switched off and it is given our tools.
_CODEX_OFF = (
    "shell_tool unified_exec view_image multi_agent apps plugins hooks browser_use computer_use image_generation goals"
)
_CODEX_SETTINGS = (
    *(f"features.{feature}=false" for feature in _CODEX_OFF.split()),
    'sandbox_mode="read-only"',
    'approval_policy="never"',
    'web_search="disabled"',
    "skills.include_instructions=false",
    "project_doc_max_bytes=0",  # the workspace's AGENTS.md is already in the prompt, if this run may see it
    'model_instructions_file="{promptFile}"',
    'mcp_servers.gw.url="{toolsUrl}"',
    'mcp_servers.gw.bearer_token_env_var="MADANG_TOOLS_TOKEN"',
    'mcp_servers.gw.default_tools_approval_mode="approve"',
    "mcp_servers.gw.required=true",
    "mcp_servers.gw.tool_timeout_sec=172800",
)
_CODEX_FLAGS = ("--json", "--skip-git-repo-check", *(word for each in _CODEX_SETTINGS for word in ("-c", each)))
_CODEX_KEYS = {
    "command": "codex",
    "args": ["exec", *_CODEX_FLAGS],
    "resumeArgs": ["exec", "resume", *_CODEX_FLAGS, "{sessionId}", "-"],
    "input": "stdin",
    "output": "jsonl",
    "modelArg": "--model",
    "imageArg": "--image",
    "sessionMode": "existing",
}


def overlaid(base: P, over: Program) -> P:
    """`base` with the keys that were written in `over`."""
    written = {name: getattr(over, name) for name in over.model_fields_set if name in type(base).model_fields}
    return base.model_copy(update={**written, "env": base.env | over.env})


def cli_descriptor(name: str, written: CliBackend | None) -> CliBackend:
    written = written or CliBackend()
    if name == CLAUDE:
        return overlaid(CliBackend(command="claude"), written)
    if name != CODEX:
        return written
    codex = CliBackend.model_validate(_CODEX_KEYS)
    if written.args is not None or written.resume_args is not None:  # they must not be mixed with ours
        codex = codex.model_copy(update={"resume_args": None})
    return overlaid(codex, written)


def is_claude(name: str, descriptor: CliBackend) -> bool:
    return name == CLAUDE or PurePath(descriptor.command or "").name in ("claude", "claude.exe")


def resolve(config: Config, agent: str, provider: str, id: str, runtime: str | None) -> ModelInfo | None:
    """The model, if a CLI or an ACP agent serves it. `runtime` is its `agentRuntime.id`."""
    if provider == "acp":
        return ModelInfo(provider, id, backend="acp", context_window=_WINDOW)
    if (runtime or provider) in (CLAUDE, CODEX, *config.settings(agent).cli_backends):
        return ModelInfo(provider, id, backend="cli", context_window=_WINDOW)
    return None


def runtime_model(config: Config, agent: str, primary: str | None) -> str | None:
    """What replaces the primary model of an agent whose runtime is ACP."""
    on_acp = config.settings(agent).runtime.type == "acp"
    return "acp/default" if on_acp and not (primary or "").startswith("acp/") else None


def backend_name(config: Config, agent: str, model: ModelInfo) -> str:
    options = config.settings(agent).models.get(str(model))
    return (options and options.agent_runtime.id) or model.provider


def acp_settings(config: Config, agent: str) -> tuple[str, AcpOptions]:
    """What Madang knows of the program, under `acp.agents`, under the agent's own `runtime.acp`."""
    own = config.settings(agent).runtime.acp
    name = own.agent or (Path(own.command).name if own.command else config.acp.default_agent)
    settings = AcpOptions()
    if known := ACP_AGENTS.get(name):
        settings = AcpOptions(command=known[0], args=known[1:])
    if name == "claude" and (cli := config.settings(agent).cli_backends.get(CLAUDE)):
        settings = settings.model_copy(update={"env": cli.env, "setting_sources": cli.setting_sources})
    return name, overlaid(overlaid(settings, config.acp.agents.get(name) or Program()), own)


def is_claude_adapter(name: str, settings: Program) -> bool:
    words = (settings.command or "", *(settings.args or ()))
    return name == "claude" or any("claude-agent-acp" in word for word in words)


def acp_binding(config: Config, run: Run) -> AcpBinding:
    index = run.input.route.binding
    if index is None or index >= len(config.bindings):
        return AcpBinding()
    binding = config.bindings[index]
    return binding.acp if config.bound_agent_id(binding) == run.agent.id else AcpBinding()  # bindings can be reloaded


def acp_directory(config: Config, run: Run) -> Path:
    folder = acp_binding(config, run).cwd or config.settings(run.agent.id).runtime.acp.cwd
    return config.path(folder) if folder else run.agent.cwd


def acp_roots(config: Config, run: Run) -> list[Path]:
    """An agent that is set to run on ACP may reach the directory that it runs in."""
    on_acp = "acp" in (run.input.route.runtime, config.settings(run.agent.id).runtime.type)
    return [acp_directory(config, run)] if on_acp else []
