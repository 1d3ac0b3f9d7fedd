"""Lives a short while in the real OpenClaw, with a fake model and a fake Telegram, and leaves its state in $HOME."""

import asyncio
import json
import os
import re
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import aiohttp
from aiohttp import web
from multidict import MultiDict, MultiDictProxy

from madang.system.loopback import free_port
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.household import eventually
from madang.testing.model_server import FakeModelServer, RecordedRequest, Reply, default_reply

TOKEN = "moving-in-gateway-token-0123456789"
SUMMARY = "The user is planning a trip to Tongyeong in May."
FILES = {
    ".env": "HOUSE_MODEL_KEY=fake-model-key\n",
    "workspace/AGENTS.md": "# Rules\n\nKeep the shopping list in list.md.\n",
    "workspace/SOUL.md": "# Soul\n\n너는 보리, 존댓말을 쓰는 집사다.\n",
    "workspace/MEMORY.md": "# Memory\n\n- The spare key is under the blue pot.\n",
    "workspace/list.md": "tofu, sesame oil\n",
    "workspace-work/SOUL.md": "# Soul\n\nYou are Ledger, a terse bookkeeper.\n",
    "skills/plants/SKILL.md": "---\nname: plants\ndescription: When to water the house plants\n---\nFerns: weekly.\n",
    "hooks/greeter/HOOK.md": "---\nname: greeter\ndescription: Greets\n---\n",
    "hooks/greeter/handler.js": "export default async () => {};\n",
}
ASKED_FOR = {
    "name": "vitamins",
    "schedule": {"kind": "cron", "expr": "0 21 * * *", "tz": "Asia/Seoul"},
    "payload": {"kind": "agentTurn", "message": "Remind me of the vitamins <<vitamins>>"},
}
JOBS = [
    "--name|morning|--cron|30 8 * * *|--tz|Asia/Seoul|--message|Give the weather <<morning>>|--announce"
    "|--channel|telegram|--to|{owner}|--agent|main",
    "--name|books|--every|12h|--message|Check the books <<books>>|--no-deliver|--agent|work",
    "--name|passport|--at|2036-01-05T00:00:00Z|--session|main|--system-event|Renew the passport|--agent|main",
]


class JsonTelegram(FakeTelegram):
    """Telegram takes forms and JSON alike. Madang sends forms, so the fake reads only those; OpenClaw sends JSON."""

    async def _call(self, request: web.Request) -> web.Response:
        if request.content_type == "application/json":
            given = (await request.json()).items()
            form = {name: value if isinstance(value, str) else json.dumps(value) for name, value in given}
            request._post = MultiDictProxy(MultiDict(form))
        return await super()._call(request)


def config(model: FakeModelServer, telegram: FakeTelegram, port: int) -> dict[str, object]:
    rows = [{"id": name, "name": name, "contextWindow": 200_000, "maxTokens": 8192} for name in ("model", "small")]
    return {
        "gateway": {
            "mode": "local",
            "port": port,
            "auth": {"mode": "token", "token": TOKEN},
            "http": {"endpoints": {"chatCompletions": {"enabled": True}}},
        },
        "agents": {
            "defaults": {
                "model": {"primary": "fake/model"},
                "models": {"fake/model": {}, "fake/small": {"alias": "small"}},
                "skipBootstrap": True,
                "userTimezone": "Asia/Seoul",
                "compaction": {"keepRecentTokens": 1, "memoryFlush": {"enabled": False}},
            },
            "list": [{"id": "main", "default": True}, {"id": "work", "workspace": "~/.openclaw/workspace-work"}],
        },
        "channels": {
            "telegram": telegram.account("default")
            | telegram.room_keys("family", requireMention=False)
            | {"groupPolicy": "open", "streaming": {"mode": "off"}}
        },
        "models": {
            "providers": {"fake": model.provider() | {"apiKey": "${HOUSE_MODEL_KEY}", "models": rows}},
            "catalogRefresh": {"enabled": False},
        },
        "tools": {"toolSearch": False},
        "update": {"checkOnStart": False},
        "logging": {"file": "~/openclaw.log"},
    }


def respond(request: RecordedRequest) -> Reply:
    if not request.tools:
        return Reply(SUMMARY)
    reply, tags = default_reply(request), re.findall(r"<<([a-z]+)>>", request.asked)  # OpenClaw has <<<MARKS>>> too
    return reply if reply.calls else Reply(f"ack:{tags[-1]}" if tags else "ok")


async def begin(command: list[str], home: Path, model: FakeModelServer, telegram: FakeTelegram) -> None:
    port = free_port()
    for name, text in (FILES | {"openclaw.json": json.dumps(config(model, telegram, port), indent=2)}).items():
        (path := home / ".openclaw" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    model.responder = respond
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    async def openclaw(*args: str, stdin: str = "") -> str:
        process = await asyncio.create_subprocess_exec(*command, *args, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        out, err = await process.communicate(stdin.encode())
        assert process.returncode == 0, (out + err).decode()
        print("openclaw", *args[:2])
        return out.decode()

    async def ask(user: str, text: str, agent: str = "main") -> None:
        body = {"model": f"openclaw/{agent}", "user": user, "messages": [{"role": "user", "content": text}]}
        async with http.post("/v1/chat/completions", json=body) as response:
            print(user, "->", (await response.json())["choices"][0]["message"]["content"])

    async def write(person: str, text: str, room: str | None = None) -> str:
        where = {"room": room} if room else {"person": person}
        before = len(await telegram.shown("default", **where))
        await telegram.say("default", person, text, room=room)

        async def answers() -> list[str]:
            return [each.text for each in await telegram.shown("default", **where)][before:]

        answer: str = (await eventually(answers, 240, 0.5))[0]
        print(person, "->", answer.splitlines()[0])
        return answer

    with (home / "gateway.log").open("wb") as log:
        gateway = await asyncio.create_subprocess_exec(
            *command, "gateway", "run", env=env, stdin=DEVNULL, stdout=log, stderr=STDOUT
        )
    headers, patient = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.ClientTimeout(total=600)
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=headers, timeout=patient) as http:
            await eventually(lambda: telegram.called("getupdates") or gateway.returncode is not None, 400, 0.5)
            for person in ("owner", "guest"):
                code = re.findall(r"\b[A-Z2-9]{8}\b", await write(person, "hello"))[0]
                await openclaw("pairing", "approve", "telegram", code)
            await write("owner", "An old topic <<old>>")
            await write("owner", f"[[tool automations {json.dumps({'action': 'add', 'job': ASKED_FOR})}]] <<job>>")
            await write("owner", "/new")
            await write("owner", '고양이 이름은 두부야. [[tool read {"path": "list.md"}]] <<cat>>')
            await write("owner", "Dinner is at seven <<dinner>>", room="family")
            await ask("desk", "The invoice is number 4471. " + "Keep every line of it. " * 400 + "<<invoice>>", "work")
            for text in ("A trip to Tongyeong <<trip>>", "In May <<may>>", "By bus <<bus>>"):
                await ask("travel", text)
            await openclaw("sessions", "compact", "agent:main:openai-user:travel")
            await ask("travel", "Two nights <<nights>>")
            for job in JOBS:
                await openclaw("cron", "add", *job.format(owner=telegram.person("owner")).split("|"))
            jobs = json.loads(await openclaw("cron", "list", "--all", "--json"))["jobs"]
            heartbeat = next(job["id"] for job in jobs if job["payload"]["kind"] == "heartbeat")
            await openclaw("cron", "scratch", heartbeat, "--set", "- Is the boiler's light green?")
            await openclaw("approvals", "allowlist", "add", "--agent", "main", "/usr/bin/uptime")
            await openclaw(
                *["models", "auth", "paste-api-key", "--provider", "groq", "--agent", "main"], stdin="fake-saved-key\n"
            )
    finally:
        if gateway.returncode is None:
            gateway.terminate()
        await gateway.wait()
