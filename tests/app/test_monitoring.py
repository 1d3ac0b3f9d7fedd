import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from madang.extras import how_to_install
from madang.ops.doctor import examine
from madang.testing import Reply


async def a_run_with_a_tool(house):
    house.write("note.md", "private contents")
    house.model.script(Reply(calls=[("read", {"path": "note.md"})]), "private answer")
    return await house.say("private question")


async def test_readiness_needs_no_token_and_ends_when_stopping_begins(house):
    await house.start()
    async with aiohttp.ClientSession(house.url) as anonymous:
        assert (await anonymous.get("/readyz")).status == 200
        house.app.leave.set()
        assert [(await anonymous.get(path)).status for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 404]


async def test_metrics_count_a_run_and_need_the_token(house):
    house.configure(diagnostics={"prometheus": {"enabled": True}})
    await house.start()
    answer = await a_run_with_a_tool(house)
    text = await (await house.http.get(f"{house.url}/metrics")).text()
    families = text_string_to_metric_families(text)
    values = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    assert values["madang_runs_total", "chat", "main", "ok"] == values["madang_run_seconds_count", "main"] == 1
    assert values["madang_tool_calls_total", "ok", "read"] == 1
    assert values["madang_tokens_total", "main", "output"] == answer.updates[-1].usage.output > 0
    assert values["madang_inbox", "pending"] == values["madang_outbox", "failed"] == 0
    async with aiohttp.request("GET", f"{house.url}/metrics") as anonymous:
        assert anonymous.status == 401


@pytest.mark.parametrize("rate", [1, 0])
async def test_a_collector_gets_each_run_as_one_trace_without_its_words(house, rate):
    bodies = []

    async def collect(request):
        assert (request.content_type, request.headers["x-team"]) == ("application/x-protobuf", "home")
        bodies.append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    async with TestServer(app) as collector:
        keys = {"enabled": True, "endpoint": str(collector.make_url("/")), "headers": {"x-team": "home"}}
        house.configure(diagnostics={"otel": keys | {"sampleRate": rate}})
        await house.start()
        await a_run_with_a_tool(house)
        await house.stop()
    batches = (batch for body in bodies for batch in ExportTraceServiceRequest.FromString(body).resource_spans)
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    assert [span.name for span in spans] == [
        "chat model",
        "execute_tool read",
        "chat model",
        "invoke_agent main",
    ] * rate
    assert all(span.parent_span_id == spans[-1].span_id for span in spans[:-1])
    assert (await house.explain()).get("trace") == ({"id": spans[0].trace_id.hex()} if rate else None)
    assert b"private" not in b"".join(bodies)


async def test_neither_library_is_loaded_while_both_are_off(house):
    house.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = await house.cli("agent", "--message", "Hello")
    assert done.code == 0
    assert "madang.app.telemetry" in done.stderr
    assert "prometheus" not in done.stderr
    assert "opentelemetry" not in done.stderr


async def test_without_its_extra_the_gateway_answers_and_the_doctor_gives_the_command(house, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    house.configure(diagnostics={"prometheus": {"enabled": True}})
    await house.start()
    assert (await house.say("Hello")).status == "ok"
    (finding,) = (await examine(house.home, house.env)).findings
    assert how_to_install("metrics") in finding.fix


async def test_traces_go_through_the_proxy(house, proxy):
    bodies = []

    async def collect(request):
        bodies.append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    async with TestServer(app) as collector:
        house.configure(diagnostics={"otel": {"enabled": True, "endpoint": proxy.far(str(collector.make_url("/")))}})
        await house.start()
        await house.say("hello")
        await house.stop()
    assert b"invoke_agent main" in b"".join(bodies)


async def test_the_log_says_why_the_proxy_takes_no_traces(house, proxy, caplog):
    house.configure(diagnostics={"otel": {"enabled": True, "endpoint": "https://collector.invalid"}})
    await house.start()
    await house.say("hello")
    await house.stop()
    assert "refused collector.invalid (HTTP 403)" in caplog.text
