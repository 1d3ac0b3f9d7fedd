"""Fills a scratch household on fake services, and photographs its dashboard.

python benchmarks/dashboard_pictures.py FOLDER [PAGE...]
"""

import asyncio
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from playwright.async_api import async_playwright

from madang.core.delivery import Outgoing
from madang.core.identity import Destination
from madang.core.messages import Usage
from madang.testing import Household, Reply, eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.household import TOKEN

SCREENS = {"desktop": (1280, 800, "light"), "phone": (390, 800, "dark")}
SWITCHES = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
AGENTS = {"maru": "마루", "saem": "샘", "ledger": "Ledger"}
BRIEFING = """오늘 일정은 두 건입니다. **마감(금요일)**은 그대로예요.

| 시간 | 일정 |
|---|---|
| 10:30 | 주간 회의 |
| 15:00 | 치과 예약 |

- 오후에 비 소식이 있으니 우산을 챙기세요.
- 회의 자료는 `notes/weekly.md`에 정리해 두었습니다."""
FLOW = "steps:\n  - id: draft\n    agent: Draft the notes\n  - approve: Publish the notes?\n"


async def furnish(house: Household, slack: Rig, telegram: Rig) -> dict[str, str]:
    entries = {id: {"identity": {"name": name}, "default": id == "maru"} for id, name in AGENTS.items()}
    priced = {"models": [{"id": "model", "cost": {"input": 3, "output": 15}}]}
    house.configure(tools={"exec": {"mode": "ask"}})
    house.configure(agents={"entries": entries}, budget={"dailyUsd": 2}, models={"providers": {"fake": priced}})
    telegram.add("home", agent="maru")
    slack.add("research", agent="saem")
    slack.add("office", agent="ledger")
    room = {"channel": "slack", "accountId": "office", "peer": {"kind": "channel", "id": "C024"}}
    house.configure(bindings=[*house.config["bindings"], {"agentId": "saem", "match": room}])
    house.write("SOUL.md", "# 마루\n\n차분하고 다정하게 말한다. 모르는 것은 모른다고 한다.\n" * 6, "maru")
    house.write("MEMORY.md", "- 금요일마다 주간 보고 마감\n- 커피는 하루 두 잔까지\n" * 8, "maru")
    house.write("memory/2027-01-04.md", "- 10:30 주간 회의\n- 15:00 치과\n", "maru")
    house.write("flows/release.yaml", FLOW, "maru")
    await slack.start()
    await telegram.connected()
    await house.say("Reconcile December's invoices", agent="ledger")
    await house.say("한국어 검색 논문 세 편만 요약해 줘", agent="saem")
    reading = Reply(calls=[("read", {"path": "memory/2027-01-04.md"})], usage=Usage(4200, 40))
    house.model.script(reading, Reply(BRIEFING, usage=Usage(64000, 2200)))
    run = (await house.say("좋은 아침! 오늘 일정 알려 줘", agent="maru")).run_id
    job = {"name": "아침 브리핑", "agentId": "maru", "schedule": {"kind": "cron", "expr": "30 8 * * *"}}
    job |= {"payload": {"kind": "agentTurn", "message": "오늘 일정을 정리해 줘"}, "delivery": {"mode": "none"}}
    return {"run": run, "job": (await house.link.call("POST", "/api/cron/jobs", job))["id"]}


async def stir(house: Household, telegram: Rig, job: str) -> None:
    """Makes things wait for the owner."""
    started = await house.link.call("POST", f"/api/cron/jobs/{job}/run", {})
    await house.link.call("GET", f"/api/cron/runs/{started['id']}")
    house.model.script(Reply(calls=[("exec", {"command": "rm -r ~/Downloads/old"})]))
    await house.post("다운로드 폴더도 정리해 줄래?", agent="maru", attended=True)
    await eventually(lambda: house.services.store.runs.recent(state="waiting"))
    await house.say("/flow release", agent="maru", session="flows")
    await telegram.service.say("home", "visitor", "안녕하세요")
    await house.services.runtime.send("lost", Destination("slack", "gone", "C01"), Outgoing("보고서가 준비되었습니다."))


async def main(folder: Path, wanted: list[str]) -> None:
    async with AsyncExitStack() as stack:
        services = [await stack.enter_async_context(kind()) for kind in (FakeSlack, FakeTelegram)]
        house = await stack.enter_async_context(Household(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        slack, telegram = (Rig(house, service) for service in services)
        made = await furnish(house, slack, telegram)
        if wanted != ["overview"]:
            await stir(house, telegram, made["job"])
        pages = {name: name for name in ("overview", "chat", "jobs", "waiting", "files", "skills", "spending")}
        pages |= {"sessions": "sessions?q=일정", **{name: f"{name}?id={id}" for name, id in made.items()}}
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=SWITCHES)
        for screen, (width, height, scheme) in SCREENS.items():
            page = await browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
            page.on("pageerror", print)
            await page.goto(f"{house.url}/#/overview")
            await page.get_by_label("Gateway token").fill(TOKEN)
            await page.screenshot(path=folder / f"{screen}-sign-in.png")
            await page.keyboard.press("Enter")
            await page.locator(".courtyard").wait_for()
            for name in wanted or pages:
                await page.set_viewport_size({"width": width, "height": height * (2 if name == "run" else 1)})
                await page.goto(f"{house.url}/#/{pages[name]}")
                await page.locator(f"main[data-page={name}] :is(.card, .reply, .failure)").first.wait_for()
                await page.screenshot(path=folder / f"{screen}-{name}.png")
            await page.close()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
