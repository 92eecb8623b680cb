"""Encrypts a call's secret values for the store, which never has the key."""

import hmac
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from discovery import exact_json
from gateway.domain.identity import Caller
from gateway.domain.secrets import Secrets
from gateway.domain.text import json_bytes

_NONCE_BYTES = 12
_PADDED_TO = 256  # So that a row's size does not give away the length of a password.


@dataclass(frozen=True)
class Vault:
    """The first of its keys seals, and any of them opens."""

    keys: Callable[[], Sequence[bytes]]

    def empty(self, caller: Caller) -> Secrets:
        return Secrets(_derived(self.keys()[0], "salt", caller.tenant, caller.user).hex())

    def seal(self, call_id: str, secrets: Secrets) -> bytes:
        nonce, data = os.urandom(_NONCE_BYTES), json_bytes([secrets.salt, secrets.values])
        return nonce + _cipher(self.keys()[0], call_id).encrypt(nonce, data + b" " * (-len(data) % _PADDED_TO), None)

    def open(self, call_id: str, sealed: bytes) -> Secrets | None:
        """None if no key fits, or the row was changed or belongs to another call."""
        for key in self.keys():
            try:
                data = _cipher(key, call_id).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
            except (InvalidTag, ValueError):
                continue
            return Secrets(*exact_json.loads(data.decode()))
        return None


def passing_vault() -> Vault:
    """For a command that stores no secret."""
    keys = [os.urandom(32)]
    return Vault(lambda: keys)


def _cipher(key: bytes, call_id: str) -> AESGCM:
    return AESGCM(_derived(key, "seal", call_id))


def _derived(key: bytes, *purpose: str) -> bytes:
    return hmac.digest(key, json_bytes(purpose), "sha256")
