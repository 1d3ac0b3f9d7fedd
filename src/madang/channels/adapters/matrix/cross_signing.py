"""Signs the bot's device with its user's identity: clients may keep room keys from a device that is not signed."""

import asyncio
import base64
import json
import logging
import secrets
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from madang.channels.adapters.matrix.api import MatrixApi, MatrixError, path
from madang.channels.adapters.matrix.events import value_at
from madang.channels.inbound.media import digest
from madang.core.codec import Json
from madang.system.files import write_atomic

log = logging.getLogger(__name__)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode().rstrip("=")


class _Key:
    def __init__(self, user: str, seed: bytes) -> None:
        self._user = user
        self._secret = Ed25519PrivateKey.from_private_bytes(seed)
        self._public = _base64(self._secret.public_key().public_bytes_raw())
        self.id = f"ed25519:{self._public}"

    def described(self, usage: str) -> Json:
        return {"user_id": self._user, "usage": [usage], "keys": {self.id: self._public}}

    def sign(self, value: Json) -> Json:
        bare = {key: each for key, each in value.items() if key not in ("signatures", "unsigned")}
        canonical = json.dumps(bare, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return bare | {"signatures": {self._user: {self.id: _base64(self._secret.sign(canonical.encode()))}}}


def _seeds(file: Path) -> list[bytes]:
    if not file.exists() or file.stat().st_size != 96:
        write_atomic(file, secrets.token_bytes(96), 0o600)
    data = file.read_bytes()
    return [data[:32], data[32:64], data[64:]]


async def sign_own_device(api: MatrixApi, folder: Path) -> None:
    """An identity that another client made is left alone."""
    user = api.user_id
    device = api.device_id
    seeds = await asyncio.to_thread(_seeds, folder / f"identity-{digest(user)}.key")
    master, signer, user_signer = (_Key(user, seed) for seed in seeds)
    known = await api.call("POST", path("keys", "query"), {"device_keys": {user: [device]}})
    own = value_at(known, "device_keys", user, device)
    identity = value_at(known, "master_keys", user, "keys")
    if identity and master.id not in identity:
        log.warning("%s has an identity from another client, so the bot's device shows as unverified", user)
        return
    try:
        if not identity:
            keys = {
                "master_key": master.described("master"),
                "self_signing_key": master.sign(signer.described("self_signing")),
                "user_signing_key": master.sign(user_signer.described("user_signing")),
            }
            await api.call("POST", path("keys", "device_signing", "upload"), keys)
        if own and not value_at(own, "signatures", user, signer.id):
            await api.call("POST", path("keys", "signatures", "upload"), {user: {device: signer.sign(own)}})
    except MatrixError as error:
        if not error.permanent and error.status != 401:  # an older server asks for the password here
            raise
        log.warning("The device of %s could not be signed, so it shows as unverified: %s", user, error)
