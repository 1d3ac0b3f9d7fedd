"""What `madang status` and the doctor say of MCP servers, from the store."""

from collections.abc import Mapping

from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.store.records import Records
from madang.tools.mcp.launch import why_unusable
from madang.tools.mcp.shapes import STORED_TOOLS, specs_of
from madang.tools.mcp.sign_ins import McpSignIn, read_sign_ins


async def stored_health(config: Config, records: Records) -> list[Json]:
    """For when no gateway runs."""
    servers = []
    for key, stored in (await records.all(STORED_TOOLS)).items():
        agent, _, name = key.partition(":")
        if name in config.mcp.servers and agent in config.agent_ids:
            left_out: list[str] = []
            tools = len(list(specs_of(name, stored["tools"], left_out)))
            facts = {"running": False, "tools": tools, "leftOut": left_out, "problem": None}
            servers.append({"server": name, "agent": agent, **facts})
    return with_sign_ins(config, servers, await read_sign_ins(config, records))


def with_sign_ins(config: Config, servers: list[Json], sign_ins: Mapping[str, McpSignIn]) -> list[Json]:
    """A server that needs a sign-in gets one row, of no agent, whether or not a turn has tried it."""
    problems = {
        name: why_unusable(config, name) or sign_in.problem
        for name, sign_in in sign_ins.items()
        if config.mcp.servers[name].enabled
    }
    idle: Json = {"agent": None, "running": False, "tools": 0, "leftOut": []}
    waiting = [{"server": name, **idle, "problem": problem} for name, problem in problems.items() if problem]
    return [server for server in servers if not problems.get(server["server"])] + waiting
