"""Which model an ACP agent is asked to use when nobody wrote `acp/<model>`."""

from madang.config.snapshot import Config


def configured_model(config: Config, agent: str) -> str | None:
    """The agent's primary model, with an alias spelled out."""
    settings = config.settings(agent)
    name = config.entry(agent).model.primary or config.env.get("MADANG_MODEL", "").strip() or settings.model.primary
    aliases = {options.alias.casefold(): full for full, options in settings.models.items() if options.alias}
    name = name and aliases.get(name.casefold(), name)
    return name if name and name.rpartition("/")[2] != "default" else None


def claude_name(model: str) -> str | None:
    """What Claude Code calls the model, if it is one of Claude's. OpenRouter and Copilot write `4.6` for `4-6`."""
    provider, _, name = model.rpartition("/")
    if provider in ("anthropic", "claude-cli"):
        return name
    return name.replace(".", "-") if name.startswith("claude-") and ":" not in name else None


def offered_name(model: str, offered: list[str]) -> str | None:
    """The entry of an agent's own list that is this model."""
    return next((name for name in (model, model.partition("/")[2], claude_name(model)) if name in offered), None)
