"""The `local` extra: whether it is there."""

from importlib.util import find_spec

from madang.core.errors import MadangError
from madang.extras import how_to_install

ENGINE = ("xllamacpp",)
FETCHING = ("huggingface_hub", "gguf")


def has(*modules: str) -> bool:
    return all(find_spec(module) for module in modules)


def require(*modules: str) -> None:
    if not has(*modules):
        raise MadangError(f"Local models need the `local` extra, which is not installed. {how_to_install('local')}")
