"""A service does not inherit the shell's variables, so those that the gateway needs are written down."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from madang.app import telemetry
from madang.channels.policy.settings import configured
from madang.config.report import ConfigReport
from madang.config.snapshot import Config
from madang.config.sources import ConfigSources, read_dotenv
from madang.core.errors import MadangError
from madang.hooks.catalogue import find_hooks
from madang.models.detect import KEY_MODELS
from madang.models.endpoints import Endpoint, find_endpoint, provider_names
from madang.models.providers import BUILT_IN
from madang.skills.registry import SkillRegistry
from madang.system.children import allowlisted
from madang.system.files import read_text

# Every login has these, each with values of its own.
OF_THE_LOGIN = re.compile(r"PATH|SHELL|LANG|LANGUAGE|LC_\w+|XDG_(CACHE|CONFIG|DATA)_HOME")
# Read by the process itself, by libraries and by the programs that it starts, for which `.env` comes too late.
_OF_THE_PROCESS = re.compile(
    rf"{OF_THE_LOGIN.pattern}|TZ|MADANG_(MODEL|INCLUDE_ROOTS)|(OLLAMA|LMSTUDIO)_HOST|CLAUDE_CONFIG_DIR|TMUX_TMPDIR"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE|OLLAMA_CONTEXT_LENGTH"
    r"|PYTHONPATH|JAVA_HOME|(DY)?LD_LIBRARY_PATH|(HF|OPENBLAS|LLAMA_ARG|GGML|CUDA|HIP|DOCKER|CONTAINER)_\w+"
)
# A provider's SDK reads these from the process.
_OF_AN_SDK = {"bedrock-converse-stream": "AWS_", "google-vertex": "GOOGLE_", "google-generative-ai": "GOOGLE_"}
_OF_WEB_SEARCH = ("BRAVE_API_KEY", "SEARXNG_BASE_URL")
_FROM_THE_MANAGER = ("HOME", "USER", "LOGNAME")
_SECRET = re.compile(r"_(KEY|KEY_ID|TOKEN|TOKEN_BEDROCK)$")


@dataclass(frozen=True, slots=True)
class ServiceVariables:
    """What a gateway takes from a shell, by where a service must find it."""

    process: dict[str, str]
    dotenv: dict[str, str]
    overriding: list[str]  # among `process`, because `.env` gives them another value
    spare: list[str]  # among `dotenv`: keys of providers that only a job, a persona or `/model` can have chosen


def service_variables(config: Config, environ: Mapping[str, str]) -> ServiceVariables:
    """Blocks."""
    given = {name: value for name, value in sorted(environ.items()) if value and name not in _FROM_THE_MANAGER}
    saved = read_dotenv(config.home.path, ConfigSources(), ConfigReport())
    text = f"{_written(config)} {config.env.get('MADANG_MODEL', '')}"
    endpoints = [endpoint for name in provider_names(config) if (endpoint := find_endpoint(config, name))]
    used = [endpoint for endpoint in endpoints if re.search(rf"\b{re.escape(endpoint.name)}\b", text)]
    prefixes = tuple(_library_prefixes(config, used))

    needed = {*_referred_to(text), *_of_features(config), *_keys(used, given)}
    needed.update(name for name in given if name.startswith(prefixes))
    if not all(config.settings(agent).model.primary for agent in config.agent_ids):
        needed.update(KEY_MODELS)
    spare = set(_keys(endpoints, given)) - needed

    process = {"MADANG_HOME": str(config.home.path), "MADANG_CONFIG": str(config.home.config_file)}
    dotenv = {}
    overriding = []
    for name, value in given.items():
        if name in process:
            continue
        if _OF_THE_PROCESS.fullmatch(name) or (name.startswith(prefixes) and not _SECRET.search(name)):
            process[name] = value
        elif name in needed or name in spare:
            if not saved.get(name):
                dotenv[name] = value
            elif saved[name] != value:
                process[name] = value
                overriding.append(name)
    return ServiceVariables(process, dotenv, overriding, sorted(spare & dotenv.keys()))


def still_needed(config: Config, earlier: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """What an earlier install kept and this shell says nothing of, as over SSH. Blocks."""
    saved = read_dotenv(config.home.path, ConfigSources(), ConfigReport())
    return {
        name: value
        for name, value in earlier.items()
        if name not in environ and not saved.get(name) and not OF_THE_LOGIN.fullmatch(name)
    }


def _written(config: Config) -> str:
    texts = []
    for file in {place.file for place in config.loaded.report.places.values()}:
        with suppress(OSError, MadangError):
            texts.append(re.sub(r"(?m)^\s*//.*", "", read_text(file)))
    return "\n".join(texts)


def _referred_to(text: str) -> Iterator[str]:
    yield from re.findall(r"\$\{?([A-Z_][A-Z0-9_]*)", text)
    yield from re.findall(r"""\bid["']?\s*:\s*["']([A-Z0-9_]+)["']""", text)


def _of_features(config: Config) -> Iterator[str]:
    yield from _OF_WEB_SEARCH
    # Even of a provider that seems unused: its key without its address would send talk to the public API.
    yield from (provider.url_variable for provider in BUILT_IN.values())
    yield from config.data.get("env", {}).get("vars", {})
    for account in configured(config).values():
        yield from account.manifest.env.values()
    registry = SkillRegistry()
    of_children: list[Mapping[str, str]] = [registry.skill_set(config, agent).env for agent in config.agent_ids]
    of_children += [hook.env for hook in find_hooks(config, None) if not hook.off]
    inherited = allowlisted(config.env)
    for variables in of_children:
        yield from (name for name, value in variables.items() if config.env.get(name) == value != inherited.get(name))


def _keys(endpoints: list[Endpoint], given: Mapping[str, str]) -> Iterator[str]:
    for endpoint in endpoints:
        numbered = re.compile(rf"({'|'.join(map(re.escape, endpoint.key_variables))})(S|_\d)?")
        bare_names = (endpoint.settings.api_key, *endpoint.settings.api_keys)
        yield from (name for name in given if numbered.fullmatch(name) or name in bare_names)


def _library_prefixes(config: Config, used: list[Endpoint]) -> Iterator[str]:
    if "otel" in telemetry.wanted(config):
        yield "OTEL_"
    for endpoint in used:
        apis = {endpoint.api(model) for model in ("", *(row.id for row in endpoint.settings.models))}
        yield from (_OF_AN_SDK[api] for api in apis & _OF_AN_SDK.keys())
