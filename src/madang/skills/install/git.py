"""Fetches one commit as an archive. With no checkout, no hook, submodule or link of the repository takes effect."""

import asyncio
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from madang.core.errors import MadangError
from madang.skills.install.package import MAX_ARCHIVE_BYTES
from madang.system.children import allowlisted, child
from madang.system.files import write_atomic
from madang.system.network import TRUST_FIX

_SECONDS = 300
_AS_COMMITTED = "* -export-ignore -export-subst\n"  # or an archive would lack files that a clone has
_PASSED = ("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSL_", "GIT_CONFIG_", "XDG_CONFIG_HOME")
_USER_INFO = re.compile(r"(?<=://)[^/@\s]+@")


def without_credentials(text: str) -> str:
    return text if text.startswith("ssh://") else _USER_INFO.sub("", text)


async def fetch_commit(url: str, ref: str | None, environ: Mapping[str, str]) -> tuple[str, bytes]:
    """The commit's id, and its files as a ZIP."""
    if url.startswith("-") or (ref and not re.fullmatch(r"\w[\w./+@-]*", ref)):
        raise MadangError(f"{ref or url!r} is not a branch, tag, commit or address that git can be asked for.")
    env = allowlisted(environ, prefixes=_PASSED)
    if authorities := env.get("SSL_CERT_FILE"):  # not every build of git reads it
        env.setdefault("GIT_SSL_CAINFO", authorities)
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "GIT_LFS_SKIP_SMUDGE": "1"}
    with tempfile.TemporaryDirectory(prefix="madang-skill-") as folder:
        try:
            async with asyncio.timeout(_SECONDS):
                await _git(folder, env, "init", "--quiet", "--bare", "--template=")
                await _git(folder, env, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, ref or "HEAD")
                await asyncio.to_thread(write_atomic, Path(folder, "info/attributes"), _AS_COMMITTED)
                commit = (await _git(folder, env, "rev-parse", "FETCH_HEAD^{commit}")).decode().strip()
                return commit, await _git(folder, env, "archive", "--format=zip", commit)
        except (TimeoutError, MadangError) as error:
            cause = without_credentials(str(error)) or f"it took over {_SECONDS} seconds"
            wanted = f"{without_credentials(url)}{f' at {ref}' if ref else ''}"
            fix = f" {TRUST_FIX}" if re.search(r"certificate (problem|verif)", cause) else ""
            raise MadangError(f"{wanted} could not be fetched: {cause}{fix}") from None


async def _git(folder: str, env: Mapping[str, str], *arguments: str) -> bytes:
    with tempfile.TemporaryFile() as errors:
        async with child(["git", *arguments], cwd=Path(folder), env=env, stderr=errors.fileno()) as process:
            assert process.stdout
            output = bytearray()
            while chunk := await process.stdout.read(1 << 16):
                output += chunk
                if len(output) > MAX_ARCHIVE_BYTES:
                    raise MadangError(f"it holds over {MAX_ARCHIVE_BYTES >> 20} MB. Clone it, and install the folder.")
            if await process.wait():
                errors.seek(0)
                raise MadangError(" ".join(errors.read(500).decode(errors="replace").split()) or "git failed")
    return bytes(output)
