"""What happens before the config is loaded: a new home gets a config, a token and a model."""

import asyncio
import os
from collections.abc import Callable

from madang.config.editing.editor import edit_config
from madang.config.editing.starter import KEEP_LOOKING, starter_config
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.config.running.last_good import refuse_if_gone
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.models.detect import DetectedModel, detect, setup_help, why_not_ollama
from madang.system.files import read_text, write_atomic
from madang.system.locks import locked

Tell = Callable[[str], None]


async def prepare(home: Home, *, interactive: bool, tell: Tell) -> None:
    """`interactive` allows questions and progress bars. Finding no model is no error: a turn says what to do."""
    if created := create_home(home):
        tell(f"Created {home.config_file} with a new gateway token.")
    looking = _keeps_looking(home)
    if not (looking or interactive):
        return
    config = load_config(home)
    models = _models_in_use(config)
    if looking and not models:
        await _choose(config, interactive, tell)
    elif created and models:
        tell(f"Using {models[0]}, because MADANG_MODEL names it.")
    if interactive and (local := [model for model in models if model.startswith("local/")]):
        from madang.app.local_setup import make_ready

        await make_ready(local, config, tell)


def create_home(home: Home) -> bool:
    """False if the config is there, also if another process has just made it: its token may already be in use."""
    if os.path.lexists(home.config_file):
        return False
    refuse_if_gone(home)
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(home.path):
            if os.path.lexists(home.config_file):
                return False
            write_atomic(home.config_file, starter_config(), mode=0o600)
    except OSError as error:
        raise MadangError(
            f"Cannot create {home.config_file}: {error.strerror}. Set MADANG_HOME to a folder that you can write to."
        ) from None
    return True


def _keeps_looking(home: Home) -> bool:
    try:
        return KEEP_LOOKING in read_text(home.config_file)
    except (OSError, MadangError):
        return False  # the loader says what is wrong with it


def _models_in_use(config: Config) -> list[str]:
    override = config.env.get("MADANG_MODEL", "").strip()
    chosen = (
        config.entry(id).model.primary or override or config.settings(id).model.primary for id in config.agent_ids
    )
    return list(dict.fromkeys(filter(None, chosen)))


async def _choose(config: Config, interactive: bool, tell: Tell) -> None:
    found = await detect(config.env)
    if not found and interactive:
        from madang.app.local_setup import offer_embedded

        found = await offer_embedded(config, tell)
    if not found:
        tell(await why_not_ollama(config.env) or setup_help())
        return
    try:
        if await asyncio.to_thread(_remember, config.home, found):
            tell(f"Using {found.model}, because {found.reason}. It is saved as agents.defaults.model.")
    except (OSError, MadangError) as error:
        tell(f"Found {found.model}, but cannot write it to {config.home.config_file}: {error}")


def _remember(home: Home, found: DetectedModel) -> bool:
    with edit_config(home) as draft:
        written = draft.get("agents.defaults.model")
        if isinstance(written, str) or (written and written.get("primary")):
            return False  # another start was quicker
        for provider, settings in found.providers.items():
            if not draft.get(("models", "providers", provider)):
                draft.set(("models", "providers", provider), dict(settings))
        draft.set("agents.defaults.model.primary" if written else "agents.defaults.model", found.model)
    return True
