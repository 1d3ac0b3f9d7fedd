"""Whether commands have the default sandbox."""

import sys

from madang.config.snapshot import Config
from madang.core.identity import Authority, SessionKey
from madang.findings import Finding
from madang.permissions.policy import rights_of
from madang.permissions.shell.default_sandbox import NoSandboxError, working_program
from madang.permissions.shell.exec_policy import wants_default_sandbox

_ON_LINUX = (
    "Install bubblewrap, as with `sudo apt install bubblewrap`, and let it use user namespaces. Ubuntu 24.04 needs an "
    "AppArmor profile for bwrap, and a container must allow them."
)
_ON_MACOS = "Put /usr/bin on the gateway's PATH, and start the gateway outside any other sandbox."


async def check_sandbox(config: Config) -> list[Finding]:
    owner = Authority.of_owner("terminal")
    wanting = (agent for agent in config.agent_ids if wants_default_sandbox(config, agent))
    if all(rights_of(config, SessionKey(agent, "main"), owner).refusal("exec") for agent in wanting):
        return []
    try:
        await working_program(config)
    except NoSandboxError as error:
        message = f"No sandbox works here, so all but a few harmless commands need approval: {error}."
        fix = f'{_ON_MACOS if sys.platform == "darwin" else _ON_LINUX} To do without, set tools.exec.mode to "ask".'
        return [Finding("sandbox.missing", "warning", message, fix)]
    return []
