"""A run's rights under the config that is now in force."""

from madang.config.live import LiveConfig
from madang.core.models import ModelInfo
from madang.core.runs import Run
from madang.permissions.policy import Rights, rights_of
from madang.permissions.settings import agents_of, scopes


class RightsResolver:
    """Works out a run's rights under the current config."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config

    def __call__(self, run: Run, model: ModelInfo | None = None) -> Rights:
        name = str(model) if model and self.depend_on_model(run) else None
        return rights_of(self._config.current, run.session, run.authority, name)

    def depend_on_model(self, run: Run) -> bool:
        config = self._config.current
        agents = agents_of(run.session, run.authority)
        return any(tools.by_provider for agent in agents for _, tools in scopes(config, agent))
