"""Voice notes in, and spoken replies out."""

from typing import Any, Literal

from pydantic import Field

from madang.config.schema.base import ConfigSection, Secret

TtsMode = Literal["off", "always", "inbound", "tagged"]


class TranscriptionCost(ConfigSection):
    """The price of transcription."""

    per_minute: float = Field(0, ge=0, allow_inf_nan=False)
    """US dollars for a minute of audio."""
    input: float = Field(0, ge=0, allow_inf_nan=False)
    """US dollars for a million tokens of audio."""
    output: float = Field(0, ge=0, allow_inf_nan=False)
    """US dollars for a million tokens of transcript."""


class Transcription(ConfigSection):
    """Who transcribes voice notes."""

    enabled: bool = True
    """False sends audio nowhere: voice notes are only saved."""
    provider: str | None = None
    """A model provider's name, or `local` for Whisper. Default: the agent's own provider if it can, else Whisper."""
    base_url: str | None = None
    """An OpenAI-compatible API root that has `/audio/transcriptions`, in place of `provider`."""
    api_key: Secret = None
    """The key for `baseUrl`, or one for `provider` in place of its usual key."""
    model: str | None = None
    """The model that a provider is asked for. Default: its usual one, or `whisper-1`."""
    local_model: str = "hf:ggerganov/whisper.cpp/ggml-large-v3-turbo-q5_0.bin"
    """Whisper's model, in whisper.cpp's format: a file's path, or `hf:owner/repository/file` on Hugging Face."""
    language: str | None = None
    """A code such as `ko`. When absent, it is detected."""
    spoken_mentions: bool = True
    """Transcribe a voice note in a room that requires a mention, to hear whether it names the agent."""
    cost: TranscriptionCost | None = None
    """The price, for budgets; `{}` is free. Default: the provider's usual price, or $0.006 for a minute."""


class TtsProvider(ConfigSection):
    """An OpenAI-style speech endpoint, or a local program."""

    enabled: bool = True
    """False leaves it out."""
    base_url: str | None = None
    """An API root that has `/audio/speech`. Default: that of the model provider with this name."""
    api_key: Secret = None
    """Default, unless `baseUrl` is set: the key of the model provider with this name."""
    model: str | None = None
    """Default: `gpt-4o-mini-tts`."""
    speaker_voice: str | None = None
    """The voice's name."""
    instructions: str | None = None
    """How to speak, for a model that takes this."""
    speed: float | None = Field(None, gt=0, allow_inf_nan=False)
    """1 is the usual pace."""
    response_format: str | None = None
    """Default: `opus` if the chat's voice messages take it, else `mp3`."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request."""
    cost_per_million_chars: float = Field(30, ge=0, allow_inf_nan=False)
    """US dollars, for budgets. Set 0 for your own server."""
    command: str | None = None
    """A program to run in place of an endpoint. No shell reads it."""
    args: tuple[str, ...] = ()
    """May hold `{{OutputPath}}`, `{{OutputDir}}`, `{{OutputBase}}` and `{{Text}}`. Without that, text is on stdin."""
    output_format: str = "wav"
    """The suffix of `{{OutputPath}}`."""
    cwd: str | None = None
    """The program's working folder. Default: Madang's home."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for the program."""
    timeout_ms: int | None = Field(None, gt=0)
    """Overrides `tts.timeoutMs`."""


class Tts(ConfigSection):
    """Spoken replies."""

    auto: TtsMode = "off"
    """Which replies are spoken too: `always`, `inbound` (to a voice note), `tagged` (with `[[tts]]`) or `off`."""
    provider: str | None = None
    """The one to try first: `openai`, `openrouter`, `say`, `espeak-ng`, or a name in `providers`."""
    providers: dict[str, TtsProvider] = Field(default_factory=dict)
    """Each one's settings. When one fails, the next is tried."""
    max_text_length: int = Field(4096, gt=0)
    """The most characters that are spoken at once."""
    timeout_ms: int = Field(60_000, gt=0)
    """How long making one recording may take."""
