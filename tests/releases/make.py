"""Lives through a day of a household with the Madang that is installed, and saves what that release stored.

To add a release, run this with its Python, and commit the new folder. `test_releases.py` finds it by itself:

    path/to/its/.venv/bin/python tests/releases/make.py NAME

The gateway is killed in the middle of its work. The config takes every address and token from the environment.
"""

import asyncio
import base64
import json
import shutil
import sys
import tarfile
import time
from pathlib import Path

from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.household import TOKEN, Household, eventually

FOLDER = Path("/tmp/madang-release")  # the state names the folder that it lies in
PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
FILES = {
    "SOUL.md": "You are 마루, who keeps the house.\n",
    "MEMORY.md": "- 고양이 이름은 두부.\n",
    "HEARTBEAT.md": "- Look at the oven. <<heartbeat>>\n",
    "notes/장보기.md": "우유, 계란\n",
    "flows/publish.yaml": (
        "steps:\n"
        "  - {id: draft, agent: 'Write it. <<draft>>'}\n"
        "  - approve: Publish it?\n"
        "  - {id: send, agent: 'Send {{steps.draft.output}} <<published>>'}\n"
    ),
}


def tool(name, **arguments):
    return f"[[tool {name} {json.dumps(arguments, ensure_ascii=False)}]]"


def set_up(house, telegram):
    ann, bob = telegram.person("ann"), telegram.person("bob")
    house.env |= {
        "MODEL_URL": house.model.provider()["baseUrl"],
        "MODEL_KEY": house.model.provider()["apiKey"],
        "TELEGRAM_URL": telegram.url,
        "TELEGRAM_TOKEN": telegram.account("default")["botToken"],
        "GATEWAY_TOKEN": TOKEN,
    }
    house.configure(
        gateway={"auth": {"token": "${GATEWAY_TOKEN}"}},
        models={"providers": {"fake": {"baseUrl": "${MODEL_URL}", "apiKey": "${MODEL_KEY}"}}},
        agents={
            "defaults": {"maxConcurrent": 8, "compaction": {"keepRecentTokens": 50}},
            # An approval is for one folder, so this agent works in one that every machine has.
            "entries": {"main": {"default": True, "heartbeat": {"every": "12h"}}, "ops": {"cwd": "/usr"}},
        },
        channels={"telegram": {"botToken": "${TELEGRAM_TOKEN}", "apiRoot": "${TELEGRAM_URL}", "allowFrom": [ann, bob]}},
        bindings=[{"agentId": "main", "match": {"channel": "telegram"}}],
        commands={"ownerAllowFrom": [f"telegram:{ann}"]},
    )
    for name, text in FILES.items():
        house.write(name, text, "main")


async def run(house, *args):
    done = await house.cli(*args)
    assert done.code == 0, done
    return done


async def questions(house):
    return (await house.link.call("GET", "/api/status"))["approvals"]


async def talk(house, rig):
    await rig.ask("ended", text="지난 대화입니다")
    await house.say("/new")
    await rig.ask("lease", text="Keep this lease", file=Upload("계약서.txt", "text/plain", "월세 80만원".encode()))
    await rig.ask("picture", text="이 사진 봐", file=Upload("cat.png", "image/png", PICTURE))
    await rig.ask("tools", text=tool("read", path="notes/장보기.md") + tool("write", path="todo.md", content="빨래"))
    await rig.ask("guest", person="bob", text="안녕하세요")
    upload = {"name": "memo.txt", "data": base64.b64encode(b"from the dashboard").decode()}
    message = {"id": "memo", "session": "agent:main:main", "text": "<<upload>>", "files": [upload]}
    await house.link.call("POST", "/api/dashboard/message", message)
    await house.say("/think high", session="long")
    for number in range(4):
        await house.say(f"{'긴 이야기 ' * 40}<<long{number}>>", session="long")
    house.model.responder = lambda request: "요약: 긴 이야기를 했다."
    await house.say("/compact", session="long")
    house.model.responder = None


async def arrange(house, rig):
    await rig.service.say("default", "cho", "Let me in")
    await rig.sees("pairing code", person="cho")
    shown = await rig.service.shown("default", person="cho")
    await run(house, "pairing", "approve", "telegram", shown[-1].text.split()[-1], "--guest")
    await run(
        house, "cron", "add", "--name", "아침", "--cron", "30 8 29 2 *", "--tz", "Asia/Seoul", "--message", "<<brief>>"
    )
    await run(
        house, "cron", "add", "--name", "tea", "--at", "2099-01-01T00:00:00Z", "--system-event", "차", "--announce"
    )
    await run(house, "cron", "run", "heartbeat-main", "--wait")

    asking = asyncio.create_task(house.say(tool("exec", command="expr 6000 + 7"), agent="ops", attended=True))
    await run(house, "approvals", "allow", (await eventually(lambda: questions(house)))[0]["id"], "--always")
    await asking


async def leave_unfinished(house, rig):
    command = tool("exec", command="expr 7000 + 8")
    await house.post(f"{command} <<approved>>", agent="ops", session="asking", attended=True)
    await run(house, "flows", "run", "publish")

    async def both_ask():
        return len(await questions(house)) == 2

    await eventually(both_ask)
    await rig.sees("Publish it?")

    async def hold(request):
        if not request.asked.count("[[tool") and any(f"<<{tag}>>" in request.asked for tag in ("child", "cut-off")):
            await asyncio.Future()

    house.model.responder = hold
    await rig.ask("delegated", text=tool("sessions_spawn", task="조사해 줘 <<child>>", label="research"))
    await house.post("<<cut-off>>", session="busy")
    await house.model.wait_for(lambda request: "<<cut-off>>" in request.asked)
    await house.post("기다리는 말 <<waiting>>", session="busy")
    rig.service.fail_next("bad_gateway", 1000)
    await rig.service.say("default", "bob", "<<unsent>>")

    async def unsent():
        return [it for it in (await house.link.call("GET", "/api/status"))["undelivered"] if it["error"]]

    await eventually(unsent)


def anonymous(member):
    if {"logs", "backups", "gateway.json"} & set(Path(member.name).parts):  # this machine's, with its token
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


async def make(target):
    async with Household(FOLDER) as house, FakeTelegram() as telegram:
        rig = Rig(house, telegram)
        set_up(house, telegram)
        await rig.start(process=True)
        for part in (talk, arrange, leave_unfinished):
            await part(house, rig)
        await run(house, "backup", "create", "-o", str(target / "backup.tar.gz"))
        await house.kill()
        usage = (await run_on_copy(house, "usage", "--json")).json
        with tarfile.open(target / "state.tar.xz", "w:xz") as tar:
            tar.add(house.home.path, ".", filter=anonymous)
        facts = {"tokens": usage["total"]["tokens"], "madeAt": int(time.time())}
        (target / "facts.json").write_text(json.dumps(facts) + "\n")


async def run_on_copy(house, *args):
    """Opening the database would fold its log in, and the state should stay as the kill left it."""
    house.env["MADANG_HOME"] = str(shutil.copytree(house.home.path, FOLDER / "copy"))
    return await run(house, *args)


if __name__ == "__main__":
    (folder := Path(__file__).resolve().parent / sys.argv[1]).mkdir()
    FOLDER.mkdir()
    try:
        asyncio.run(make(folder))
    finally:
        shutil.rmtree(FOLDER)
