"""The real fetcher and Hugging Face client, against a hub of our own."""

import asyncio
import hashlib
import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.core.errors import MadangError
from madang.models.local import extra
from madang.models.local.weights import obtain
from madang.testing.household import eventually

pytestmark = pytest.mark.skipif(not extra.has(*extra.FETCHING), reason="needs the `local` extra")
COMMIT = "c" * 40


@pytest.fixture
async def hub(tmp_path, scratch_home):
    class Hub:
        def __init__(self):
            self.files, self.sent, self.progress = {}, [], []

        async def obtain(self, name, **variables):
            env = {"HF_ENDPOINT": self.url, "HF_HOME": str(tmp_path / "hf"), "HOME": str(tmp_path)}
            env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
            return await obtain(name, scratch_home, env | variables, self.progress.append)

    async def listing(_):
        return web.json_response({"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": name} for name in hub.files]})

    async def file(request):
        body = hub.files[name := request.match_info["name"]]
        if request.method == "GET":
            hub.sent.append(name)
            if name == "endless.gguf":
                await (response := web.StreamResponse()).prepare(request)
                while True:
                    await response.write(body)
                    await asyncio.sleep(0.05)
        return web.Response(body=body, headers={"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()})

    hub, app = Hub(), web.Application()
    app.add_routes([web.get("/api/models/a/b", listing), web.get(f"/a/b/resolve/{COMMIT}/{{name:.+}}", file)])
    async with TestServer(app) as server:
        hub.url = str(server.make_url(""))
        yield hub


async def test_one_quantisation_is_downloaded_once_with_all_its_parts(hub):
    parts = [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    hub.files = {name: name.encode() * 1000 for name in (*parts, "m-Q4_K_M.gguf", "mmproj-Q8_0.gguf")}
    path = await hub.obtain("a/b:q8_0")
    assert path.read_bytes() == hub.files[parts[0]]
    assert path.with_name("m-Q8_0-00002-of-00002.gguf").is_file()
    assert hub.sent == parts
    assert hub.progress[-1].done == hub.progress[-1].total == len(hub.files[parts[1]])
    hub.files = {}
    assert await hub.obtain("a/b:q8_0") == path


async def test_an_architecture_that_cannot_be_converted_is_refused_before_its_weights(hub):
    hub.files = {"config.json": json.dumps({"model_type": "gpt2"}).encode(), "model.safetensors": b"weights"}
    with pytest.raises(MadangError, match=r"this is gpt2\. Use a GGUF build"):
        await hub.obtain("a/b")
    assert hub.sent == ["config.json"]


async def test_a_stopped_download_leaves_no_partial_file(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("madang.system.children.GRACE_SECONDS", 60)  # a fetcher that is killed cannot tidy up
    hub.files = {"endless.gguf": b"weights"}
    download = asyncio.create_task(hub.obtain("a/b"))
    await eventually(lambda: hub.progress or download.done())
    assert list(tmp_path.rglob("*.incomplete"))
    download.cancel()
    await asyncio.wait([download])
    assert not list(tmp_path.rglob("*.incomplete"))


async def test_a_missing_repository_is_named(hub):
    with pytest.raises(MadangError, match=r"local/a/typo\. Hugging Face answered 404"):
        await hub.obtain("a/typo")


def test_the_build_is_chosen_by_its_whole_tag():
    from madang.models.local.fetcher import pick_gguf

    files = ["README.md", "m-BF16.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m.IQ4_0.gguf", "mmproj-F16.gguf"]
    assert pick_gguf(files, "") == ["m-Q4_K_M.gguf"]
    assert pick_gguf(files, "UD-Q4_K_M") == pick_gguf(files, "m-UD-Q4_K_M.gguf") == ["m-UD-Q4_K_M.gguf"]
    assert pick_gguf(["only.gguf"], "") == ["only.gguf"]
    for tag in ("F16", "Q4_0"):
        with pytest.raises(MadangError, match=r"one of m-BF16\.gguf"):
            pick_gguf(files, tag)


async def test_a_download_goes_through_the_proxy_and_names_a_certificate_fault(hub, proxy):
    hub.files, hub.url = {"m-Q4_K_M.gguf": b"weights"}, proxy.far(hub.url)
    with pytest.raises(MadangError, match=r"certificate of secure\.test is not trusted"):
        await hub.obtain("a/b", ALL_PROXY=proxy.url)
    path = await hub.obtain("a/b", ALL_PROXY=proxy.url, SSL_CERT_FILE=str(proxy.authority))
    assert path.read_bytes() == b"weights"
