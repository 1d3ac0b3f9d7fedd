"""A real Synapse on loopback, which federates with nobody and lets anyone register."""

import base64
import json
import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from madang.testing import needs
from tests.support.servers.ports import reserved_port, wait_for_port

SERVER_NAME = "test.example"
_FREE = {"per_second": 1000, "burst_count": 1000}
_SETTINGS = {
    "server_name": SERVER_NAME,
    "report_stats": False,
    "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
    "trusted_key_servers": [],
    "federation_domain_whitelist": [],
    "enable_registration": True,
    "enable_registration_without_verification": True,
    "bcrypt_rounds": 4,
    "presence": {"enabled": False},
    "push": {"enabled": False},
    "stats": {"enabled": False},
    "user_directory": {"enabled": False},
    "enable_search": False,
    **dict.fromkeys(("rc_message", "rc_registration", "rc_joins_per_room", "rc_room_creation"), _FREE),
    "rc_login": dict.fromkeys(("address", "account", "failed_attempts"), _FREE),
    "rc_joins": {"local": _FREE},
    "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), _FREE),
}


class Synapse:
    """Use as `with Synapse() as server`. One serves many tests, each with its own `MatrixService`."""

    def __enter__(self) -> Self:
        python = needs.tool("synapse/bin/synapse_homeserver").with_name("python")
        with ExitStack() as stack:
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="synapse-")))
            port = stack.enter_context(reserved_port())
            self.url = f"http://127.0.0.1:{port}"
            listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
            own = {
                "listeners": [listener | {"resources": [{"names": ["client"]}]}],
                "signing_key": f"ed25519 a {base64.b64encode(secrets.token_bytes(32)).decode()}",
                "macaroon_secret_key": secrets.token_hex(),
                "log_config": str(root / "log.json"),
            }
            (root / "server.yaml").write_text(json.dumps(_SETTINGS | own))
            (root / "log.json").write_text(json.dumps({"version": 1, "disable_existing_loggers": False}))
            log = stack.enter_context((root / "log").open("wb"))
            argv = [str(python), "-m", "synapse.app.homeserver", "-c", "server.yaml"]
            env = {"PATH": os.defpath, "HOME": str(root)}
            process = stack.enter_context(subprocess.Popen(argv, cwd=root, env=env, stdout=log, stderr=log))
            stack.callback(process.kill)
            wait_for_port(process, port, root / "log")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
