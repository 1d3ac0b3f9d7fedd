"""A BERT sentence encoder in numpy, run as a child process so that the gateway never holds the model.

`python -m madang.memory.encoder MODEL CACHE` reads a JSON list of texts a line, and answers each with a line:
`{"vectors": [base64 of float32, ...]}`, or `{"error": "..."}` before it exits.
"""

import base64
import json
import os
import sys
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer, Truncation

from madang.system.network import NetworkPolicy

Matrix = NDArray[Any]
MAX_TOKENS = 128
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_WORDS = "embeddings.word_embeddings.weight"


def locate(model: str, cache: str) -> Path:
    """The model's folder. A name on the Hugging Face hub is downloaded once, and then needs no network."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(name: str) -> str:
        held = try_to_load_from_cache(model, name, cache_dir=cache)
        return held if isinstance(held, str) else str(hf_hub_download(model, name, cache_dir=cache))

    return Path([fetch(name) for name in _FILES][-1]).parent


class Encoder:
    """A loaded BERT model and its tokenizer."""

    def __init__(self, folder: Path) -> None:
        self._config = json.loads((folder / "config.json").read_text())
        if self._config.get("model_type") != "bert":
            raise ValueError("only BERT sentence encoders are supported; serve this one from an embeddings endpoint")
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self._file = cast(Any, safe_open(folder / "model.safetensors", framework="numpy"))
        # The word table is most of a multilingual model, so it stays on disk and is read by the row.
        self._words = self._file.get_slice(_WORDS)
        names = set(self._file.keys()) - {_WORDS}
        self._weights = {name: self._file.get_tensor(name).astype(np.float32, copy=False) for name in names}

    def encode(self, texts: list[str]) -> list[Matrix]:
        """Mean-pooled vectors. The texts share each matrix product, and are kept apart only for attention."""
        rows = [self._tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS)).ids for text in texts]
        ends = np.cumsum([len(ids) for ids in rows])[:-1]
        x = np.concatenate([self._words[token : token + 1] for ids in rows for token in ids]).astype(np.float32)
        x += self._weights["embeddings.position_embeddings.weight"][[i for ids in rows for i in range(len(ids))]]
        x = self._norm(x + self._weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
        for number in range(self._config["num_hidden_layers"]):
            x = self._layer(x, ends, f"encoder.layer.{number}")
        return [part.mean(axis=0) for part in np.split(x, ends)]

    def _layer(self, x: Matrix, ends: Matrix, name: str) -> Matrix:
        parts = (np.split(self._dense(x, f"{name}.attention.self.{role}"), ends) for role in ("query", "key", "value"))
        attended = np.concatenate([self._attend(*one) for one in zip(*parts, strict=True)])
        x = self._norm(x + self._dense(attended, f"{name}.attention.output.dense"), f"{name}.attention.output")
        wide = self._dense(x, f"{name}.intermediate.dense")
        wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))  # GELU
        return self._norm(x + self._dense(wide, f"{name}.output.dense"), f"{name}.output")

    def _attend(self, *roles: Matrix) -> Matrix:
        heads = self._config["num_attention_heads"]
        query, key, value = (role.reshape(len(role), heads, -1).transpose(1, 0, 2) for role in roles)
        scores = query @ key.transpose(0, 2, 1) / query.shape[-1] ** 0.5
        scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Matrix = (scores / scores.sum(axis=-1, keepdims=True)) @ value
        return mixed.transpose(1, 0, 2).reshape(roles[0].shape)

    def _dense(self, x: Matrix, name: str) -> Matrix:
        result: Matrix = x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return result

    def _norm(self, x: Matrix, name: str) -> Matrix:
        x = x - x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-12)
        result: Matrix = x * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
        return result


def serve(model: str, cache: str) -> None:
    try:
        encoder = Encoder(locate(model, cache))
        for line in sys.stdin:
            vectors = [base64.b64encode(v.astype("<f4").tobytes()).decode() for v in encoder.encode(json.loads(line))]
            print(json.dumps({"vectors": vectors}), flush=True)
    except Exception as error:  # noqa: BLE001 - the parent reports it and falls back to keywords
        problem = NetworkPolicy(os.environ).fault_in(error) or f"{type(error).__name__}: {error}"[:300]
        print(json.dumps({"error": str(problem)}), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
