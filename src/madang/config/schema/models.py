"""Keys for model providers and an agent's choice of model."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from madang.config.schema.base import ConfigSection, Secret


def _http_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    # An unset ${VAR} is left for the call to report, so that it disables this provider alone.
    if url and "${" not in url and (parts.scheme not in ("http", "https") or not parts.hostname):
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


class Cost(ConfigSection):
    """US dollars for a million tokens."""

    input: float = Field(0, ge=0)
    """US dollars for a million tokens of prompt."""
    output: float = Field(0, ge=0)
    """US dollars for a million tokens of reply."""
    cache_read: float | None = Field(None, ge=0)
    """The input price when absent."""
    cache_write: float | None = Field(None, ge=0)
    """The input price when absent."""


class RowParams(ConfigSection):
    """Options of one model on its server."""

    num_ctx: int | None = Field(None, ge=1, alias="num_ctx")
    """The window that Ollama loads the model with, in place of `contextWindow`."""


class ModelRow(ConfigSection):
    """One model of a provider."""

    id: str
    """The provider's name for the model."""
    name: str | None = None
    """A label for `madang models list`."""
    api: str | None = None
    """Another wire than the provider's."""
    reasoning: bool | None = None
    """False keeps the thinking level from being sent to this model."""
    input: list[str] | None = None
    """Without `image` in this list, the model is told of each image but not sent it."""
    cost: Cost | None = None
    context_window: int | None = Field(None, ge=1)
    """The tokens that a prompt and its reply may have together."""
    context_tokens: int | None = Field(None, ge=1)
    """Use no more of the window than this."""
    max_tokens: int | None = Field(None, ge=1)
    """The longest reply, thinking included."""
    params: RowParams = Field(default_factory=RowParams)


class ProviderSettings(ConfigSection):
    """One entry of `models.providers`."""

    base_url: Annotated[str, AfterValidator(_http_url)] | None = None
    """The address of the API."""
    api: str | None = None
    """`openai-completions` (the default), `openai-responses`, `anthropic-messages`, `ollama`, or another wire."""
    api_key: Secret = None
    """If it is written but unset, the provider is off."""
    api_keys: list[Secret] = Field(default_factory=list)
    """More keys, tried in order when one is refused or rate limited."""
    auth_header: bool = False
    """Send the key as a bearer token on the Anthropic wire too."""
    headers: dict[str, Secret] = Field(default_factory=dict)
    """Added to each request."""
    timeout_seconds: float | None = Field(None, gt=0)
    """The deadline for one whole call. Default: 3600."""
    first_byte_seconds: float | None = Field(None, gt=0)
    """How long a reply may take to begin. Default: `timeoutSeconds` if set, else 300, or 900 on loopback."""
    idle_seconds: float | None = Field(None, gt=0)
    """How long a reply may pause. The default is that of `firstByteSeconds`."""
    max_retries: int = Field(3, ge=0, le=10)
    """How often a passing failure is retried when no fallback is left."""
    max_tokens: int | None = Field(None, ge=1)
    """The longest reply, thinking included, for a model whose row gives none."""
    models: list[ModelRow] = Field(default_factory=list)


class LocalSettings(ConfigSection):
    """Settings for the embedded model engine."""

    context_window: int = Field(16_384, ge=2048)
    """Tokens that a `local/` model is given room for. More takes more memory."""
    idle_minutes: float = Field(15, gt=0)
    """How long an unused `local/` model stays in memory."""


class ModelSettings(ConfigSection):
    """The `models` block."""

    mode: Literal["merge", "replace"] = "merge"
    """`replace` turns off the built-in providers that `providers` does not name."""
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    local: LocalSettings = Field(default_factory=LocalSettings)


class ModelChoice(ConfigSection):
    """A primary model and its fallbacks."""

    primary: str | None = None
    """The model, as `provider/model` or an alias."""
    fallbacks: list[str] = Field(default_factory=list)
    """Tried in order when it fails."""


def _short_choice(value: Any) -> Any:
    return {"primary": value} if isinstance(value, str) else value


NameOrChoice = Annotated[ModelChoice, BeforeValidator(_short_choice, json_schema_input_type=str | ModelChoice)]


class ImageModelChoice(ModelChoice):
    """The models that `image_generate` uses."""

    timeout_ms: int = Field(180_000, ge=1)
    """How long one request for pictures may take."""


class MediaModels(ConfigSection):
    """The models that make media."""

    image: Annotated[
        ImageModelChoice, BeforeValidator(_short_choice, json_schema_input_type=str | ImageModelChoice)
    ] = Field(default_factory=ImageModelChoice)
    """`provider/model` or `{primary, fallbacks}`. When absent, OpenAI's or Google's, if there is a key for it."""


class ModelParams(ConfigSection):
    """Sampling parameters for a model."""

    temperature: float | None = Field(None, ge=0)
    """Sent with each call to this model."""
    max_tokens: int | None = Field(None, ge=1)
    """The longest reply."""


class ModelRuntime(ConfigSection):
    """The backend that a model is run on."""

    id: str | None = None
    """A backend, such as `claude-cli`, that serves this model in place of its API."""


class ModelOptions(ConfigSection):
    """An agent's options for one model."""

    alias: str | None = None
    """A short name for the model."""
    params: ModelParams = Field(default_factory=ModelParams)
    agent_runtime: ModelRuntime = Field(default_factory=ModelRuntime)
    """The backend that runs this model, such as `claude-cli`."""


class ModelPolicy(ConfigSection):
    """The models that an agent may use."""

    allow: list[str] = Field(default_factory=list)
    """The models that may be chosen besides the configured ones; `provider/*` works. Empty allows any."""
