"""How many tokens a request takes, going by what the provider reported for the session's earlier ones."""

from dataclasses import dataclass

from madang.config.schema.memory import Compaction
from madang.core.identity import SessionKey
from madang.core.models import ModelInfo, ModelRequest
from madang.core.tokens import Scale, Size, fixed_size, messages_size, total
from madang.core.turn import Turn
from madang.store.history import History

_RUNS_LEARNED_FROM = 6


@dataclass(frozen=True, slots=True)
class ContextUsage:
    """How much of a model's window a request takes."""

    size: Size
    scale: Scale
    fixed: int  # the system prompt and the tools
    used: int
    limit: int  # compaction starts here

    @property
    def room(self) -> int:
        """What the history may take."""
        return self.limit - self.fixed

    @property
    def message_room(self) -> int:
        """What the messages that share a turn may take. The rest is for the summary and the turn's own steps."""
        return self.room // 3


def measure(request: ModelRequest, model: ModelInfo, settings: Compaction, scale: Scale) -> ContextUsage:
    fixed = fixed_size(request)
    size = total([fixed, messages_size(request.messages)])
    tokens = scale.tokens(fixed) + scale.extra
    return ContextUsage(size, scale, tokens, scale.tokens(size) + scale.extra, limit_for(model, settings, tokens))


def limit_for(model: ModelInfo, settings: Compaction, fixed: int) -> int:
    window = model.context_window
    reserve = min(max(settings.reserve_tokens, model.max_tokens), window // 4)
    # When the prompt alone nearly fills the window, the history still gets most of what is left.
    return max(window - reserve, fixed + (window - fixed) * 2 // 3)


def record_fill(turn: Turn, model: ModelInfo, fill: ContextUsage) -> None:
    """For `madang explain`, and for `learned_scale` to compare with what the provider then reports."""
    estimate = {"model": str(model), "ascii": round(fill.size.narrow), "other": round(fill.size.wide)}
    turn.record("context", tokens=fill.used, window=model.context_window, compactAt=fill.limit, estimate=estimate)


async def learned_scale(history: History, session: SessionKey, model: ModelInfo) -> Scale:
    scale = Scale()
    if model.backend != "native":
        return scale  # such a program reports the sum of many calls, with a prompt of its own
    for record in await history.records(session, _RUNS_LEARNED_FROM):
        estimate = record.get("context", {}).get("estimate", {})
        calls = [step for step in record.get("steps", ()) if step["kind"] == "model" and step["purpose"] == "reply"]
        if (
            calls
            and calls[-1]["model"] == estimate.get("model") == str(model)
            and "estimated" not in calls[-1]["usage"]
        ):
            reported = calls[-1]["usage"]["total"] - calls[-1]["usage"]["output"]
            scale = scale.learned(Size(estimate["ascii"], estimate["other"]), reported)
    return scale
