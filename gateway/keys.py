"""The key that signs `X-Agent-Context`."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.errors import SettingsError
from gateway.settings.root import Settings
from sidecar.token import Signer


def key_path(settings: Settings) -> Path:
    return Path(settings.signing_key or Path(settings.data_dir, "signing-key.pem"))


class KeyRing:
    def __init__(self, settings: Settings) -> None:
        path = key_path(settings)
        try:
            if not settings.signing_key and not path.exists():
                _create(path)
            pem = path.read_bytes()
            self._signer = Signer(pem, hashlib.sha256(pem).hexdigest()[:16])
        except (OSError, ValueError, TypeError) as error:
            raise SettingsError(f"signing_key: cannot use {path}: {error}") from None

    def sign(self, claims: Mapping[str, Any]) -> str:
        return self._signer.sign(claims)

    def jwks(self) -> dict[str, Any]:
        return {"keys": [self._signer.public_jwk()]}


def _create(path: Path) -> None:
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return  # Another process was first, and its key serves both.
