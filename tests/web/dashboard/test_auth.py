"""Who gets in, and what the API refuses."""

import hashlib
import re
import signal
import time
from subprocess import DEVNULL, PIPE

import aiohttp
import pytest

from madang.testing.clock import FakeClock
from madang.testing.household import TOKEN, end_process


@pytest.fixture
async def ask(house):
    async with aiohttp.ClientSession() as http:

        async def ask(route, token="", body=None, **headers):
            method, path = route.split()
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            async with http.request(method, house.url + path, headers=headers, json=body) as response:
                response.data = await (response.json() if "json" in response.content_type else response.text())
                return response

        yield ask


async def signed_in(ask, token=TOKEN):
    return (await ask("POST /api/dashboard/sign-in", token)).data["token"]


def events(house, token):
    return aiohttp.request("GET", f"{house.url}/api/events", headers={"Authorization": f"Bearer {token}"})


async def test_the_page_is_open_under_a_strict_policy_and_its_data_is_not(house, ask):
    await house.start()
    page = await ask("GET /")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert page.headers["Cache-Control"] == "no-cache"
    for file in re.findall(r'(?:src|href)="([^"]+)"', page.data):
        assert (await ask(f"GET {file}")).status == 200
    assert (await ask("GET /", **{"If-None-Match": page.headers["ETag"]})).status == 304
    assert (await ask("GET /dashboard/..%2Fdoor.py")).status == 404
    for route in ("GET /api/dashboard/overview", "POST /api/dashboard/sign-in", "POST /api/dashboard/ticket"):
        assert (await ask(route)).status == 401

    house.configure(gateway={"controlUi": {"enabled": False}})
    assert (await ask("GET /")).status == (await ask("GET /api/dashboard/overview", TOKEN)).status == 404


async def test_other_hosts_and_origins_are_refused_until_they_are_allowed(house, ask):
    await house.start()
    token, name = await signed_in(ask), "madang.example.org"
    strange = [{"Host": name}, {"Origin": f"https://{name}"}]
    for headers in [*strange, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Host": "[bad"}]:
        for route, key in (("GET /", ""), ("POST /api/dashboard/sign-in", TOKEN), ("GET /api/status", token)):
            refusal = await ask(route, key, **headers)
            assert refusal.status == 403
            assert "allowedOrigins" in refusal.data["error"]["message"]
    assert (await ask("GET /api/status", token, Origin=house.url)).status == 200
    assert (await ask("GET /v1/models", TOKEN, Host=name)).status == 200

    house.configure(gateway={"controlUi": {"allowedOrigins": [f"https://{name}/"]}})
    for headers in strange:
        assert (await ask("GET /api/status", token, **headers)).status == 200


async def test_ten_wrong_tokens_close_the_door_for_five_minutes(house, ask):
    await house.start(clock := FakeClock())
    token = await signed_in(ask)
    for _ in range(12):
        assert (await ask("GET /v1/models", "an old token")).status == 401
    for number in range(9):
        assert (await ask("POST /api/dashboard/sign-in", f"guess {number}")).status == 401
    for route in ("POST /api/dashboard/sign-in", "GET /v1/models"):
        refusal = await ask(route, TOKEN)
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "300")

    assert (await ask("GET /api/status", token)).status == 200
    assert await signed_in(ask, (await house.link.call("POST", "/api/dashboard/ticket"))["token"])
    clock.advance(minutes=5)
    assert await signed_in(ask)


async def test_guesses_do_not_shut_out_a_token_that_is_beyond_guessing(house, ask):
    house.configure(gateway={"auth": {"token": (strong := "0123456789abcdef" * 3)}})
    await house.start()
    assert [(await ask("GET /v1/models", f"guess {n}")).status for n in range(11)] == [401] * 10 + [429]
    assert (await ask("GET /v1/models", strong)).status == 200


async def test_a_ticket_works_once_and_a_sign_in_ends(house, ask):
    await house.start(clock := FakeClock())
    used, late = [(await ask("POST /api/dashboard/ticket", TOKEN)).data["token"] for _ in range(2)]
    assert (await ask("GET /api/status", used)).status == 401
    token = await signed_in(ask, used)
    clock.advance(minutes=6)
    for spent in (used, late, token):
        assert (await ask("POST /api/dashboard/sign-in", spent)).status == 401
    assert (await ask("POST /api/dashboard/ticket", token)).status == 403

    await house.stop()
    await house.start(clock)
    assert (await ask("GET /api/status", token)).status == 200
    leaving = await signed_in(ask)
    await ask("POST /api/dashboard/sign-out", leaving)
    assert (await ask("GET /api/status", leaving)).status == 401
    clock.advance(days=30)
    assert (await ask("GET /api/status", token)).status == 401
    token = await signed_in(ask)
    house.configure(gateway={"auth": {"token": "another-gateway-token-0123456789"}})
    assert (await ask("GET /api/status", token)).status == 401


async def test_signing_out_ends_that_browsers_streams_and_earlier_tokens(house, ask):
    await house.start()
    signing_in = (f"POST /api/dashboard/sign-in?browser={name}" for name in ("laptop", "laptop", "phone"))
    earlier, later, phone = [(await ask(route, TOKEN)).data["token"] for route in signing_in]
    await house.stop()
    await house.start()
    async with events(house, earlier) as ended, events(house, phone) as going_on:
        await ask("POST /api/dashboard/sign-out", later)
        await house.say("said after the sign-out")
        with pytest.raises(aiohttp.ClientPayloadError):
            await ended.content.readline()
        assert await going_on.content.readline()
    await house.stop()
    await house.start()
    assert [(await ask("GET /api/status", token)).status for token in (earlier, later, phone)] == [401, 401, 200]


async def test_a_token_that_names_no_browser_works_until_any_sign_out(house, ask):
    await house.start()
    old = "madang-dashboard.as-the-first-release-made-them"
    stored = {hashlib.sha256(f"{old}\n{TOKEN}".encode()).hexdigest(): time.time() + 3600}
    await house.services.store.records.update("dashboard", "browsers", lambda _: stored)
    assert (await ask("GET /api/status", old)).status == 200
    await ask("POST /api/dashboard/sign-out", await signed_in(ask))
    assert (await ask("GET /api/status", old)).status == 401


async def test_a_stream_ends_when_the_gateways_token_is_changed(house, ask):
    await house.start()
    async with events(house, await signed_in(ask)) as stream:
        house.configure(gateway={"auth": {"token": "another-gateway-token-0123456789"}})
        await house.services.config.refresh()
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.content.readline()


async def test_only_persona_and_memory_files_can_be_named(house, ask):
    (house.workspace / "link.md").symlink_to(house.home.config_file)
    house.write("notes.txt", "not Markdown")
    house.write("harness/tone.md", "Be brief.")
    house.configure(agents={"entries": {"main": {"harness": "harness/tone.md"}}})
    await house.start()
    for path in ("../madang.json", "link.md", "notes.txt", "../new.md", "memory/../../new.md"):
        assert (await ask(f"GET /api/dashboard/file?path={path}", TOKEN)).status == 404
        edit = {"agent": "main", "path": path, "text": "x", "version": None}
        assert (await ask("PUT /api/dashboard/file", TOKEN, edit)).status == 404
    assert (await ask("GET /api/dashboard/file?path=harness/tone.md", TOKEN)).data["text"] == "Be brief."


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-8-sig"])
async def test_a_file_from_windows_keeps_its_encoding_and_line_ends(house, ask, encoding):
    (soul := house.workspace / "SOUL.md").write_bytes("차분하게 말한다\r\n".encode(encoding))
    await house.start()
    file = (await ask("GET /api/dashboard/file?path=SOUL.md", TOKEN)).data
    edit = file | {"agent": "main", "path": "SOUL.md", "text": file["text"] + "끝\n"}
    assert (await ask("PUT /api/dashboard/file", TOKEN, edit)).status == 200
    assert soul.read_bytes() == "차분하게 말한다\r\n끝\r\n".encode(encoding)


async def test_search_reads_what_was_said_and_secrets_stay_masked(house, ask):
    await house.start()
    await house.say(f'내일 회의는 3시, 100% "확정" at the CAFÉ with {TOKEN}', session="plans")
    await house.say("100 percent", session="other")

    async def found(query):
        sessions = (await ask(f"GET /api/dashboard/sessions?q={query}", TOKEN)).data["sessions"]
        return [session["sessionKey"].rpartition(":")[2] for session in sessions]

    for query in ("회의", "3시+내일", "100%25", '"확정"', "café", "plans"):
        assert await found(query) == ["plans"], query
    assert await found("type") == await found("1_0") == await found(TOKEN) == []
    for route in ("sessions?q=회의", "transcript?session=agent:main:plans", "overview"):
        shown = str((await ask(f"GET /api/dashboard/{route}", TOKEN)).data)
        assert "회의" in shown
        assert TOKEN not in shown
    for route in ("sessions?limit=0", "spending?days=x", "transcript?session=main"):
        assert (await ask(f"GET /api/dashboard/{route}", TOKEN)).status == 400


async def test_with_no_gateway_the_command_serves_the_dashboard_itself(house, ask):
    house.configure(gateway={"auth": None})
    process = await house.command("dashboard", stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    try:
        house.url, ticket = (await process.stdout.readline()).decode().strip().split("/#ticket=")
        status = (await ask("GET /api/dashboard/overview", await signed_in(ask, ticket))).data
        assert status["gateway"]["pid"] == process.pid
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in (await process.communicate())[1]
        assert process.returncode == 0
    finally:
        await end_process(process)
