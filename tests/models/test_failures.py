import asyncio
import json
import socket
import time
from email.utils import formatdate

import pytest

from madang.core.messages import text_of
from madang.core.models import ModelError
from madang.testing.model_replies import server_sent
from madang.testing.model_server import Reply

TWO_KEYS = {"apiKey": "first-secret", "apiKeys": ["second-secret"]}


async def failure(rig, **options):
    with pytest.raises(ModelError) as caught:
        await rig.ask(**options)
    return caught.value


def keys_used(rig):
    return [request.key.removesuffix("-secret") for request in rig.server.requests]


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (401, "invalid x-api-key", "auth"),
        (400, "API key not valid. Please pass a valid API key.", "auth"),
        (400, "Your credit balance is too low to access the API.", "billing"),
        (429, "You exceeded your current quota: insufficient_quota", "billing"),
        (402, "Payment required", "billing"),
        (429, "Too many tokens per minute; reduce the prompt length. See /settings/billing", "rate_limit"),
        (529, "Overloaded", "overloaded"),
        (504, "Gateway timeout", "timeout"),
        (404, "model: m", "not_found"),
        (307, "Moved", "not_found"),
        (413, "Request too large", "overflow"),
        (400, "the request exceeds the available context size, try increasing it", "overflow"),
        (400, "messages.3: unexpected role", "request"),
    ],
)
async def test_an_error_is_classified_from_what_the_provider_sent(wired, status, said, kind):
    wired.server.script(Reply(said, status=status, headers={"Location": f"{wired.server.url}/v1/messages"}))
    error = await failure(wired)
    assert (error.kind, len(wired.server.requests)) == (kind, 1)
    assert said in error.detail
    assert "{" not in str(error)


async def test_a_prompt_over_the_window_is_an_overflow(wired):
    wired.server.context_window = 3
    assert (await failure(wired)).kind == "overflow"


async def test_an_error_in_mid_stream_is_classified_too(wired):
    wired.server.script(Reply(raw=[{"type": "error", "error": {"type": "rate_limit_error", "message": "Slow"}}]))
    assert (await failure(wired)).kind == "rate_limit"


async def test_an_echoed_key_is_in_neither_the_message_nor_the_detail(rig):
    rig.server.script(Reply("Bad header: Bearer fake-model-key", status=400))
    error = await failure(rig)
    assert "Bad header" in str(error)
    assert "fake-model-key" not in f"{error} {error.detail}"


async def test_a_bad_request_is_not_retried_and_puts_nothing_on_cooldown(wired):
    wired.configure(provider={**TWO_KEYS, "maxRetries": 3}).server.script(Reply("malformed history", status=400))
    assert (await failure(wired)).kind == "request"
    await wired.ask(patient=False)
    assert (keys_used(wired), wired.pool.cooldowns.report()) == (["first", "first"], [])


async def test_a_refused_key_rests_longer_each_time_while_the_next_one_answers(wired):
    wired.configure(provider=TWO_KEYS)
    wired.server.responder = lambda request: Reply(status=401) if request.key == "first-secret" else None
    for rest in (30, 60, 300, 300):
        wired.server.requests.clear()
        await wired.ask()
        wired.clock.advance(rest - 1)
        await wired.ask(model="fake/another")
        assert keys_used(wired) == ["first", "second", "second"]
        wired.clock.advance(1)
    assert "secret" not in json.dumps(wired.retries)


async def test_a_rate_limit_fails_over_at_once_and_spares_the_providers_other_models(rig):
    rig.configure(provider={"maxRetries": 3}).server.script(Reply(status=429, headers={"Retry-After": "20"}))
    assert (await failure(rig, patient=False)).retry_after == 20
    assert (await failure(rig, patient=False)).kind == "rate_limit"
    assert (len(rig.server.requests), rig.clock.now()) == (1, 1000)
    await rig.ask(model="fake/another", patient=False)
    rig.clock.advance(20)
    await rig.ask(patient=False)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
async def test_with_no_fallback_left_retry_after_is_waited_out(rig, status, form):
    headers = {
        "seconds": {"Retry-After": "50"},
        "milliseconds": {"retry-after-ms": "50000"},
        "date": {"Retry-After": formatdate(time.time() + 50, usegmt=True)},
    }[form]
    rig.configure(provider={"maxRetries": 1}).server.script(Reply(status=status, headers=headers))
    assert text_of((await rig.ask()).content) == "ok"
    assert (1020 if form == "date" else 1050) <= rig.clock.now() <= 1050
    assert len(rig.retries) == 1


async def test_a_long_retry_after_is_reported_and_not_waited_out(rig):
    rig.configure(provider={"maxRetries": 3}).server.script(Reply(status=429, headers={"Retry-After": "3600"}))
    assert "3600 more seconds" in str(await failure(rig))
    assert (len(rig.server.requests), rig.clock.now()) == (1, 1000)


@pytest.mark.parametrize("value", ["soon", "nan", "inf", "-5", "25:61", ""])
async def test_a_senseless_retry_after_does_not_lock_the_model_out(rig, value):
    rig.server.script(Reply(status=429, headers={"Retry-After": value}))
    assert (await failure(rig)).kind == "rate_limit"
    assert text_of((await rig.ask()).content) == "ok"


async def test_retries_are_bounded(rig):
    rig.configure(provider={"maxRetries": 2})
    rig.server.responder = lambda _: Reply(status=503, headers={"Retry-After": "1"})
    assert (await failure(rig)).kind == "overloaded"
    assert (len(rig.server.requests), len(rig.retries)) == (3, 2)


async def test_a_cut_stream_is_retried_and_its_text_is_void(wired):
    wired.configure(provider={"maxRetries": 1}).server.script(Reply("half of an answer", cut_after=3), "whole")
    assert text_of((await wired.ask()).content) == "whole"
    assert len(wired.retries) == 1


@pytest.mark.parametrize("key", ["firstByteSeconds", "idleSeconds", "timeoutSeconds"])
async def test_each_deadline_names_its_key(wired, key):
    async def pings():
        while True:
            yield server_sent({"type": "ping"})
            await asyncio.sleep(0.01)

    wired.configure(provider={"firstByteSeconds": 60, "idleSeconds": 60, key: 0.2})
    if key == "firstByteSeconds":
        wired.server.gate.clear()
    wired.server.script(Reply(raw=pings()) if key == "timeoutSeconds" else Reply(hold=asyncio.Event()))
    error = await failure(wired)
    assert error.kind == "timeout"
    assert key in str(error)


async def test_a_server_that_is_down_is_named(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        error = await failure(rig.configure(provider={"baseUrl": url}))
    assert error.kind == "network"
    assert url in str(error)


async def test_cancelling_a_call_ends_it_and_blames_no_key(rig):
    rig.server.gate.clear()
    asking = asyncio.create_task(rig.ask())
    await rig.server.wait_for(1)
    asking.cancel()
    await asyncio.wait([asking])
    assert asking.cancelled()
    assert not rig.pool.cooldowns.report()
