"""What each release stored, as `make.py` saved it, opens whole, and its unfinished work goes on."""

import json
import re
import tarfile
from pathlib import Path

import pytest

from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.clock import FakeClock
from madang.testing.household import TOKEN, eventually

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/facts.json"))


@pytest.fixture
async def rig(house):
    async with FakeTelegram() as telegram:
        for name in ("ann", "bob"):  # ids go by the order of first use, as in `make.py`
            telegram.person(name)
        telegram.bot("default").next_message = 1000
        house.env |= {
            "MODEL_URL": house.model.provider()["baseUrl"],
            "MODEL_KEY": house.model.provider()["apiKey"],
            "TELEGRAM_URL": telegram.url,
            "TELEGRAM_TOKEN": telegram.account("default")["botToken"],
            "GATEWAY_TOKEN": TOKEN,
        }
        yield Rig(house, telegram)
        await house.stop()


async def get(house, path):
    async with house.http.get(house.url + path) as response:
        assert response.status == 200, await response.text()
        return await response.json()


async def exported(house):
    done = await house.cli("sessions", "export", "--all", "-o", "export", "--json")
    lines = (line for name in done.json["files"] for line in (house.folder / name).read_text().splitlines())
    return [json.loads(line) for line in lines]


def said(entries, session):
    texts = (json.dumps(it.get("content"), ensure_ascii=False) for it in entries if it["session"] == session)
    return re.findall(r"ack:[\w-]+", "".join(texts))


def check_transcripts(entries):
    main = [it for it in entries if it["session"] == "agent:main:main"]
    wanted = ["ack:ended", "ack:lease", "ack:picture", "ack:tools", "ack:upload", "ack:delegated"]
    assert [tag for tag in said(main, "agent:main:main") if tag in wanted] == wanted
    assert main[0]["content"][0]["text"] == "지난 대화입니다 <<ended>>"
    assert len({it["transcriptId"] for it in main}) == 2
    assert "우유, 계란" in next(it for it in main if it["type"] == "tool_result")["content"][0]["text"]
    assert said(entries, "agent:main:long") == [f"ack:long{number}" for number in range(4)]


def check_files(house):
    files = {path.name: path.read_bytes() for path in house.home.path.rglob("*") if path.is_file()}
    assert files["계약서.txt"].decode() == "월세 80만원"
    assert files["memo.txt"] == b"from the dashboard"
    assert files["todo.md"].decode() == "빨래"
    assert files["장보기.md"].decode() == "우유, 계란\n"


async def check_work_goes_on(house, rig):
    await rig.sees("ack:unsent", person="bob")
    await house.model.wait_for(lambda request: "기다리는 말" in request.asked)
    await house.model.wait_for(lambda request: "ack:child" in request.asked)  # the sub-agent's report
    waiting = {each["agentId"]: each["id"] for each in (await get(house, "/api/status"))["approvals"]}
    assert waiting.keys() == {"main", "ops"}
    for id in waiting.values():
        await house.say(f"/approve {id} once", session="deciding")
    await house.model.wait_for(lambda request: any("7008" in result for result in request.tool_results))
    await rig.sees("ack:published")
    assert not [request for request in house.model.requests if "<<draft>>" in request.asked]
    assert "ack:draft" in (await house.model.wait_for(lambda request: "<<published>>" in request.asked)).asked


async def check_context(house, rig):
    await rig.ask("again")
    sent = json.dumps((await house.model.wait_for(lambda it: "<<again>>" in it.asked)).body, ensure_ascii=False)
    for words in ("마루", "두부", "ack:lease", "우유, 계란", "data:image/png;base64,iVBOR"):
        assert words in sent
    assert "ack:ended" not in sent
    assert "ack:guest" not in sent
    lease = re.search(r'"(/[^"\\]*/계약서\.txt)', sent)[1]
    await house.say(f'[[tool read {{"path": "{lease}"}}]]')
    assert "월세 80만원" in house.model.requests[-1].tool_results[-1]

    await house.say("<<more>>", session="long")
    sent = json.dumps(house.model.requests[-1].body, ensure_ascii=False)
    assert "요약: 긴 이야기를 했다." in sent
    assert "ack:long0" not in sent
    assert (await house.say("/think", session="long")).text == "Thinking: high"


async def check_grants_and_jobs(house, rig):
    assert (await rig.ask("paired", person="cho")) == ["ack:paired"]
    await house.say('[[tool exec {"command": "expr 6000 + 7"}]]', agent="ops", session="standing")
    assert "6007" in house.model.requests[-1].tool_results[-1]

    jobs = {job["name"]: job for job in (await house.cli("cron", "list", "--json")).json["jobs"]}
    assert jobs.keys() == {"아침", "tea"}
    assert jobs["아침"]["schedule"]["tz"] == "Asia/Seoul"
    assert "heartbeat" in (await house.cli("cron", "runs", "heartbeat-main", "--json")).stdout
    assert (await house.cli("cron", "run", "아침")).code == 0
    await rig.sees("ack:brief")


@pytest.mark.parametrize("way", ["state", "backup"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
async def test_a_release_opens_whole_and_its_work_goes_on(house, rig, release, way):
    facts = json.loads((release / "facts.json").read_text())
    if way == "state":
        with tarfile.open(release / "state.tar.xz") as tar:
            tar.extractall(house.home.path, filter="data")
    else:
        restored = await house.cli("backup", "restore", "--force", str(release / "backup.tar.gz"))
        assert restored.code == 0, restored.stderr
    check_transcripts(await exported(house))
    check_files(house)

    house.model.gate.clear()
    await house.start(FakeClock(facts["madeAt"] + 600))  # on the day that it was made, so that no question has expired
    assert (await get(house, "/api/dashboard/spending"))["total"]["tokens"] == facts["tokens"]
    house.model.gate.set()
    await check_work_goes_on(house, rig)
    await check_context(house, rig)
    await check_grants_and_jobs(house, rig)

    async def nothing_waits():
        return not any((await get(house, "/api/status"))["queue"].values())

    await eventually(nothing_waits)
    assert house.model.rejected == []
    assert await get(house, "/readyz") == {"ok": True}
