"""The steps of a turn that teach the mask its secrets, and apply it to tool results."""

from dataclasses import replace

from madang.config.live import LiveConfig
from madang.core.masking import Mask
from madang.core.messages import Text, ToolCall, ToolResult
from madang.core.tools import ToolContext
from madang.core.turn import Turn
from madang.permissions.environment import AgentVariables
from madang.permissions.secrets import secrets_in


class SecretMasking:
    """Keeps the mask up to date with the config's secrets and every agent's."""

    def __init__(self, config: LiveConfig, mask: Mask, variables: AgentVariables) -> None:
        self._mask = mask
        self._variables = variables
        mask.learn(config.current.secrets)
        config.listen(lambda changed: mask.learn(changed.secrets))

    async def learn_from_turn(self, turn: Turn) -> None:
        self._mask.learn(secrets_in(turn.env))

    async def learn_from_all_agents(self, ctx: ToolContext, call: ToolCall) -> None:
        await self._variables.learn_all()

    async def mask_result(self, _: ToolContext, result: ToolResult) -> ToolResult:
        content = tuple(Text(self._mask.text(part.text)) if isinstance(part, Text) else part for part in result.content)
        return replace(result, content=content)
