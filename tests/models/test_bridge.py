"""The real pydantic-ai and vendor SDKs, against a loopback server that speaks each API."""

import base64
import json
import re
import struct
import sys
import zlib
from contextlib import nullcontext

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.core.codec import decode, encode
from madang.core.messages import AssistantMessage, Image, Text, ToolResult, Usage, UserMessage, text_of
from madang.core.models import Allowance, ModelError, ModelRequest, ToolSpec
from madang.extras import how_to_install
from madang.testing.model_replies import server_sent

pytest.importorskip("pydantic_ai", reason="needs the providers extra")

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
SIGNATURE = base64.b64encode(b"signed!!!").decode()


def gemini_stream():
    def event(part, **ending):
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "cachedContentTokenCount": 4}
        candidate = {"content": {"role": "model", "parts": [part]}, **ending}
        return server_sent({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-3-pro"})

    call = {"functionCall": {"name": "read", "args": {"path": "a"}}, "thoughtSignature": SIGNATURE}
    return [event({"text": "안녕"}), event(call, finishReason="STOP")]


def bedrock_stream():
    def frame(kind, **payload):
        fields = {":message-type": "event", ":event-type": kind}
        head = b"".join(
            bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in fields.items()
        )
        body = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
        data = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
        return data + struct.pack(">I", zlib.crc32(data))

    usage = {"inputTokens": 6, "outputTokens": 5, "totalTokens": 15, "cacheReadInputTokens": 4}
    return [
        frame("messageStart", role="assistant"),
        frame("contentBlockDelta", contentBlockIndex=0, delta={"reasoningContent": {"text": "hmm"}}),
        frame("contentBlockDelta", contentBlockIndex=0, delta={"reasoningContent": {"signature": SIGNATURE}}),
        frame("contentBlockDelta", contentBlockIndex=1, delta={"text": "안녕"}),
        frame("contentBlockStart", contentBlockIndex=2, start={"toolUse": {"toolUseId": "t1", "name": "read"}}),
        frame("contentBlockDelta", contentBlockIndex=2, delta={"toolUse": {"input": '{"path":"a"}'}}),
        frame("messageStop", stopReason="tool_use"),
        frame("metadata", usage=usage, metrics={"latencyMs": 1}),
    ]


APIS = {
    "google-generative-ai": ("gemini-3-pro", gemini_stream, "/v1beta/models/gemini-3-pro:streamGenerateContent"),
    "google-vertex": ("gemini-3-pro", gemini_stream, "gemini-3-pro:streamGenerateContent"),
    "bedrock-converse-stream": ("us.anthropic.claude-sonnet-4-6", bedrock_stream, "/converse-stream"),
}


@pytest.fixture(params=APIS)
async def bridged(rig, request, monkeypatch):
    # With its key given, no SDK has a reason to look for this machine's credentials; this makes sure.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(rig.home.path))
    model, stream, path = APIS[request.param]
    rig.seen, rig.events_sent, rig.status = [], stream(), 200

    async def answer(http):
        rig.seen.append((str(dict(http.headers)), await http.text()))
        if rig.status != 200 or not http.path.endswith(path):
            status = 404 if rig.status == 200 else rig.status
            return web.json_response({"error": {"code": status, "message": "No."}, "message": "No."}, status=status)
        return web.Response(body=b"".join(rig.events_sent), content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        provider = {"api": request.param, "baseUrl": f"http://127.0.0.1:{server.port}"}
        env = {"AWS_ACCESS_KEY_ID": "fake-model-key", "AWS_SECRET_ACCESS_KEY": "fake-secret"}
        if request.param.startswith("bedrock"):
            provider["apiKey"] = None  # boto3 sends a bearer key over HTTPS only, so these requests are signed
        rig.keys = {"provider": provider, "env": env, "defaults": {"model": f"fake/{model}"}}
        yield rig.configure(**rig.keys)


async def test_text_tools_images_and_signatures_cross_the_bridge(bridged):
    question = UserMessage((Text("look"), Image("image/png", "aW1hZ2Uh")))
    reply = decode(AssistantMessage, encode(await bridged.ask(question, tools=[READ], thinking="low")))
    assert (text_of(reply.content), bridged.streamed, reply.stop) == ("안녕", "안녕", "tool_use")
    assert [(call.name, call.arguments) for call in reply.calls] == [("read", {"path": "a"})]
    assert reply.usage == Usage(6, 5, 4)
    result = ToolResult(reply.calls[0].id, "read", (Text("the contents"), Image("image/png", "c2hvdCEh")))
    await bridged.ask(question, reply, result, tools=[READ], thinking="low")
    headers, body = bridged.seen[-1]
    assert "fake-model-key" in headers
    for expected in ("You are a test.", "Read a file.", "aW1hZ2Uh", "c2hvdCEh", "the contents", SIGNATURE):
        assert expected in body


async def test_errors_are_classified_across_the_bridge(bridged):
    bridged.status = 403
    with pytest.raises(ModelError) as caught:
        await bridged.ask()
    assert (caught.value.kind, len(bridged.seen)) == ("auth", 1)


async def test_a_stream_that_stops_early_is_not_taken_for_a_reply(bridged):
    bridged.events_sent = bridged.events_sent[: -1 if len(bridged.events_sent) == 2 else -3]
    with pytest.raises(ModelError) as caught:
        await bridged.ask()
    assert (caught.value.kind, bridged.streamed) == ("network", "안녕")


async def test_a_stream_that_stops_early_is_charged(bridged):
    bridged.events_sent = bridged.events_sent[: -1 if len(bridged.events_sent) == 2 else -3]
    reports, request = [], ModelRequest("word " * 800, [UserMessage((Text("hi"),))])
    model, allowance = bridged.pool.chain("main")[0], nullcontext(Allowance(reports.append))
    with pytest.raises(ModelError):
        await bridged.pool.reply("main", model, request, bridged.events.append, meter=lambda _: allowance)
    (used,) = reports
    assert used.input == pytest.approx(1000, rel=0.1)
    assert used.output >= 2


async def test_without_the_extra_the_error_gives_the_install_command(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.models.google", None)
    with pytest.raises(ModelError, match=re.escape(how_to_install("providers"))):
        await rig.configure(provider={"api": "google-generative-ai"}).ask()


async def test_the_bridge_goes_through_the_proxy_and_names_a_certificate_fault(bridged, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    provider = bridged.keys["provider"]
    provider["baseUrl"] = proxy.far(provider["baseUrl"])
    bridged.configure(**bridged.keys)
    bridged.http.follow({"HTTPS_PROXY": proxy.url})
    with pytest.raises(ModelError, match=r"certificate of secure\.test is not trusted"):
        await bridged.ask()
    bridged.http.follow({"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": str(proxy.authority)})
    assert text_of((await bridged.ask()).content) == "안녕"
