"""An ACP agent with no system prompt support, no MCP and no images. It logs what it is sent.

It speaks the wire itself, which checks our client against something other than its own SDK, and starts at once.
"""

import json
import sys
import uuid
from pathlib import Path

SIZES = [{"value": size, "name": size} for size in ("small", "large")]
BRAIN = {"id": "brain", "name": "Brain", "category": "model", "type": "select", "currentValue": "small"}


def log(**facts):
    with Path("agent.log").open("a") as file:
        print(json.dumps(facts), file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    return json.loads(sys.stdin.readline() or sys.exit())


def update(session, kind, /, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(session, text):
    update(session, "agent_message_chunk", content={"type": "text", "text": text})


def build(session):
    say(session, "Let me ask.")
    update(session, "tool_call", toolCallId="t1", title="Build", kind="execute", rawInput={"command": ["make", "all"]})
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    params = {"sessionId": session, "toolCall": {"toolCallId": "t1"}, "options": options}
    send(id="ask", method="session/request_permission", params=params)
    chosen = receive()["result"]["outcome"]["optionId"]
    update(session, "tool_call_update", toolCallId="t1", status="completed", rawOutput="BUILT")
    return chosen


def petition(params):
    send(id="ask", method="session/request_permission", params=params)
    return receive().get("result", {}).get("outcome", {}).get("optionId")


def script(name):
    return json.loads(Path(f"{name}.json").read_text())


def prompt(session, texts):
    log(session=session, text="\n".join(texts))
    last = texts[-1]
    if "hang" in last:
        log(cancelled=receive() == {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}})
        return {"result": {"stopReason": "cancelled"}}
    if "crash" in last and not Path("crashed").exists():
        Path("crashed").touch()
        sys.exit(3)
    if "limit" in last:
        return {"error": {"code": -32603, "message": "RAW-ERROR", "data": {"errorKind": "rate_limit"}}}
    if "recite" in last:
        for each in script("updates"):
            send(method="session/update", params={"sessionId": session, "update": each})
    if "mumble" in last:
        print(*script("lines"), sep="\n")
        say(session, "hello")
        return script("answer")
    if "petition" in last:
        say(session, json.dumps([petition(each) for each in script("requests")]))
        return {"result": {"stopReason": "end_turn"}}
    say(session, build(session) if "build" in last else "hello")
    return {"result": {"stopReason": "end_turn"}}


def answer(method, params):
    match method, params:
        case "initialize", {"protocolVersion": 1}:
            return {"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}
        case "session/new", {"cwd": str(), "mcpServers": []}:
            return {"result": {"sessionId": uuid.uuid4().hex, "configOptions": [{**BRAIN, "options": SIZES}]}}
        case "session/load", {"sessionId": session, "cwd": str(), "mcpServers": []}:
            say(session, "REPLAYED")
            return {"result": {}}
        case "session/set_config_option", {"configId": "brain", "value": "small" | "large" as size}:
            log(brain=size)
            return {"result": {"configOptions": []}}
        case "session/prompt", {"sessionId": session, "prompt": blocks}:
            return prompt(session, [block["text"] for block in blocks])
    return {"error": {"code": -32602, "message": f"Cannot serve {method} with {params}"}}


while True:
    if "id" in (request := receive()) and "method" in request:
        send(id=request["id"], **answer(request["method"], request["params"]))
