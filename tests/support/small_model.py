"""SmolLM2, for the tests that run a real model."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from madang.config.home import Home
from madang.models.local import extra
from madang.models.local.weights import obtain

MARKS = [
    pytest.mark.skipif(not extra.has(*extra.ENGINE, *extra.FETCHING), reason="needs the `local` extra"),
    pytest.mark.timeout(900),
]
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_NETWORK = ("HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "PYTHONPATH")
ENV = {name: value for name, value in os.environ.items() if name.startswith(_NETWORK)} | {
    "HF_HOME": str(Path(os.environ.get("MADANG_TEST_TOOLS", ".tools"), "huggingface").absolute()),
    "LLAMA_ARG_THREADS": "1",  # more would spin against the other tests
}


def converted(name, folder):
    """The GGUF file of a repository or a folder."""
    home = Home.from_env({"MADANG_HOME": str(folder)})
    return asyncio.run(obtain(str(name), home, ENV | {"HOME": str(home.path)}, [].append))


def downloaded_files():
    return Path(ENV["HF_HOME"]).glob("hub/*SmolLM2-135M-Instruct/snapshots/*/*")


def first_layer_only(folder):
    """The downloaded model with one layer of its 30. It writes nonsense, but reads a long prompt in seconds."""
    from gguf.utility import SafetensorsLocal

    files = {file.name: file for file in downloaded_files()}
    config = json.loads(files.pop("config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    header = {}
    data = bytearray()
    for name, tensor in SafetensorsLocal(files.pop("model.safetensors")).tensors.items():
        if ".layers." not in name or ".layers.0." in name:
            offsets = [len(data), len(data) + tensor.data_range.size]
            header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
            data += tensor.mmap_bytes().tobytes()
    head = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    for name, file in files.items():
        (folder / name).symlink_to(file)
    return converted(folder, folder / "home")
