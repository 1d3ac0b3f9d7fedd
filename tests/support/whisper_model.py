"""Writes OpenAI's smallest Whisper in whisper.cpp's format, for the tests: `python whisper_model.py FILE`."""

import json
import struct
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

NAMES = {
    "model.": "",
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}
SHAPE = """vocab_size max_source_positions d_model encoder_attention_heads encoder_layers
max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"""


def fetched(name):
    return Path(hf_hub_download("openai/whisper-tiny", name))


def numbers(*values):
    return struct.pack(f"<{len(values)}i", *values)


def parts():
    config, vocabulary, features = (
        json.loads(fetched(name).read_bytes()) for name in ("config.json", "vocab.json", "preprocessor_config.json")
    )
    yield numbers(0x67676D6C, *(config[key] for key in SHAPE.split()), 1)
    filters = features["mel_filters"]
    yield numbers(len(filters), len(filters[0]))
    yield from (struct.pack(f"<{len(row)}f", *row) for row in filters)
    # The vocabulary writes each unprintable byte as a letter from U+0100 on.
    hidden = [byte for byte in range(256) if byte < 33 or 126 < byte < 161 or byte == 173]
    as_bytes = {256 + index: byte for index, byte in enumerate(hidden)}
    yield numbers(len(vocabulary))
    for token in sorted(vocabulary, key=vocabulary.get):
        yield numbers(len(token)) + token.translate(as_bytes).encode("latin-1")
    for name, tensor in load_file(fetched("model.safetensors")).items():
        for old, new in NAMES.items():
            name = name.replace(old, new)
        half = tensor.ndim > 1 and "positional" not in name
        if "conv" in name and name.endswith("bias"):
            tensor = tensor.reshape(-1, 1)
        yield numbers(tensor.ndim, len(name), half, *reversed(tensor.shape)) + name.encode()
        yield tensor.astype("<f2" if half else "<f4").tobytes()


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(b"".join(parts()))
