"""Turns a safetensors checkpoint into the 8-bit GGUF file that llama.cpp loads, without PyTorch."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal

from madang.core.codec import Json
from madang.core.errors import MadangError

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2}
USE_GGUF = "Use a GGUF build of this model, as local/OWNER/REPO-GGUF:Q4_K_M."
_FLOATS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting text by a name. A wrong one would load, and quietly spoil the answers.
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"), "ByteLevel"): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "ByteLevel"): "llama-bpe",
}
_USUAL_TEMPERATURE = 0.3  # llama.cpp's own default, 0.8, makes the smallest models wander


def check(folder: Path) -> None:
    """Refuse what cannot be converted. It reads no weights, so it can run before they are downloaded."""
    config = _read(folder / "config.json")
    kind = config.get("model_type")
    if kind not in ARCHITECTURES:
        raise MadangError(f"Madang converts {' and '.join(ARCHITECTURES)} safetensors, and this is {kind}. {USE_GGUF}")
    if _rope(config).get("rope_type", _rope(config).get("type", "default")) != "default":
        raise MadangError(f"Madang cannot convert a model with scaled rotary positions. {USE_GGUF}")
    if config.get("quantization_config"):
        raise MadangError(f"Madang cannot convert safetensors that are already quantised. {USE_GGUF}")
    _splitter(_read(folder / "tokenizer.json"))


def convert(folder: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    check(folder)
    config = _read(folder / "config.json")
    tensors = _tensors(folder, config)
    writer = gguf.GGUFWriter(target, config["model_type"])
    _describe_shape(writer, config)
    _describe_tokenizer(writer, folder, config["vocab_size"])
    advice = _read(folder / "generation_config.json") if (folder / "generation_config.json").is_file() else {}
    writer.add_sampling_temp(advice.get("temperature") or _USUAL_TEMPERATURE)
    # The index comes first in the file, so that only one tensor at a time is in memory.
    for name, tensor in tensors.items():
        kind = _stored_as(tensor)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    done = 0
    total = sum(tensor.data_range.size for tensor in tensors.values())
    for name, tensor in tensors.items():
        values = _values(tensor)
        if config["model_type"] == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            # Transformers rotates a head's two halves against each other; llama.cpp's Llama rotates neighbours.
            halves = values.reshape(-1, 2, _head_size(config) // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.write_tensor_data(gguf.quantize(values, _stored_as(tensor)))
        done += tensor.data_range.size
        progress(done, total)
    writer.close()


def _read(path: Path) -> Json:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise MadangError(f"The model has no {path.name}, so it cannot be converted. {USE_GGUF}") from None
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise MadangError(f"{path} is not a JSON object. Download the model again.")
    return value


def _rope(config: Json) -> Json:
    return config.get("rope_parameters") or config.get("rope_scaling") or {}


def _head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _splitter(tokenizer: Json) -> str:
    first = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type") for step in first.get("pretokenizers", [first])
    )
    if tokenizer.get("model", {}).get("type") != "BPE" or steps not in _SPLITTERS:
        raise MadangError(f"Madang cannot convert this model's kind of tokenizer. {USE_GGUF}")
    return _SPLITTERS[steps]


def _tensors(folder: Path, config: Json) -> dict[str, LocalTensor]:
    names = gguf.get_tensor_name_map(ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    tensors = {}
    for file in sorted(folder.glob("model*.safetensors")):
        for name, tensor in SafetensorsLocal(file).tensors.items():
            if name.endswith(".inv_freq"):  # derived from the config, and stored by older checkpoints
                continue
            renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if renamed is None or tensor.dtype not in _FLOATS:
                raise MadangError(f"Madang cannot convert the tensor {name} ({tensor.dtype}). {USE_GGUF}")
            tensors[renamed] = tensor
    if not tensors:
        raise MadangError(f"{folder} holds no model*.safetensors file. {USE_GGUF}")
    return tensors


def _stored_as(tensor: LocalTensor) -> gguf.GGMLQuantizationType:
    whole_blocks = len(tensor.shape) == 2 and tensor.shape[1] % 32 == 0
    return gguf.GGMLQuantizationType.Q8_0 if whole_blocks else gguf.GGMLQuantizationType.F32


def _values(tensor: LocalTensor) -> Any:
    raw = np.asarray(tensor.mmap_bytes())
    if tensor.dtype == "BF16":
        return gguf.dequantize(raw, gguf.GGMLQuantizationType.BF16).reshape(tensor.shape)
    return raw.view(_FLOATS[tensor.dtype]).astype(np.float32).reshape(tensor.shape)


def _describe_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.get("rope_theta") or _rope(config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    # The embedding table is often padded beyond the vocabulary.
    tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(size)]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added.get("special") else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitter(tokenizer))
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=size).add_to_gguf(writer, quiet=True)
