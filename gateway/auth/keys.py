"""The keys that sign `X-Agent-Context`: their file, their schedule, and the ring that a gateway holds."""

import contextlib
import dataclasses
import hmac
import json
import math
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import structlog
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.domain.text import moment
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from sidecar.token import Signer, digest

log = structlog.get_logger()

CHECK_SECONDS = 1.0
# How long a key stays published once its successor signs. A replica that got the file late still uses it.
RETIRING_SECONDS = 15 * 60.0
# How long a key stays published once it has left the file: past the life of the tokens that it signed.
REMOVED_SECONDS = 90.0

# RFC 7468 lets text stand before a PEM block, so other programs can still read the file.
_BLOCK = re.compile(
    r"(?:Signs-From:[ \t]*(\S+)\s+)?(-----BEGIN ([A-Z ]*PRIVATE KEY)-----.*?-----END \3-----)", re.DOTALL
)
_SECRETS_KEY = re.compile(r"^[ \t]*Secrets-Key:[ \t]*(\S*)", re.MULTILINE)

State = Literal["waiting", "signing", "retiring", "retired"]


@dataclass(frozen=True)
class Key:
    """One signing key, and the time from which it signs."""

    pem: str = field(repr=False)
    signer: Signer
    signs_from: float = -math.inf
    inherited: bytes | None = field(default=None, repr=False)
    """The key for secret arguments that earlier signing keys have handed down."""

    @cached_property
    def secrets_key(self) -> bytes:
        private = serialization.load_pem_private_key(self.pem.encode(), None)
        assert isinstance(private, ec.EllipticCurvePrivateKey)
        number = private.private_numbers().private_value
        return self.inherited or hmac.digest(number.to_bytes(32), b"toolway secret arguments", "sha256")


def key_path(settings: Settings) -> Path:
    return Path(settings.signing_key or Path(settings.data_dir, "signing-key.pem"))


class KeyRing:
    """Signs with the key whose time has come, and follows changes to the key file."""

    def __init__(self, settings: Settings) -> None:
        self._path = key_path(settings)
        if not settings.signing_key and not self._path.exists():
            create(self._path)  # If another process is first, its key serves both.
        self._keys = read_keys(self._path)
        self._removed: dict[str, tuple[Key, float]] = {}
        self._checked_at = time.monotonic()
        self._fault = ""

    def sign(self, claims: Mapping[str, Any], expires_at: float | None = None) -> str:
        return _signing(self._current(), time.time()).signer.sign(claims, expires_at)

    def secrets_keys(self) -> list[bytes]:
        """For secret arguments. A rotation keeps the first, since a call may be held for longer than a key signs."""
        return [key.secrets_key for key in self._current()]

    def jwks(self) -> dict[str, Any]:
        # Reread the file each time: another replica may have just signed with a new key.
        self._reload()
        now = time.time()
        keys = [key for key in self._keys if state(key, self._keys, now) != "retired"]
        keys += [key for key, until in self._removed.values() if now < until]
        return {"keys": list({key.signer.kid: key.signer.public_jwk() for key in keys}.values())}

    def _current(self) -> list[Key]:
        if time.monotonic() - self._checked_at >= CHECK_SECONDS:
            self._reload()
        return self._keys

    def _reload(self) -> None:
        self._checked_at, now = time.monotonic(), time.time()
        try:
            keys = read_keys(self._path)
        except SettingsError as error:
            if str(error) != self._fault:
                log.warning("the keys read before stay in use", error=str(error))
            self._fault = str(error)
            return
        last = _signing(self._keys, now)
        if all(key.signer.kid != last.signer.kid for key in keys):
            self._removed = {kid: entry for kid, entry in self._removed.items() if now < entry[1]}
            self._removed[last.signer.kid] = (last, now + REMOVED_SECONDS)
        self._keys, self._fault = keys, ""


def state(key: Key, keys: Sequence[Key], now: float) -> State:
    if key is _signing(keys, now):
        return "signing"
    if key.signs_from > now:
        return "waiting"
    replaced = any(key.signs_from < other.signs_from <= now - RETIRING_SECONDS for other in keys)
    return "retired" if replaced else "retiring"


def _signing(keys: Sequence[Key], now: float) -> Key:
    """The key whose time came last. Among keys with no time, that is the first in the file."""
    due = [key for key in keys if key.signs_from <= now]
    return max(due, key=lambda key: key.signs_from) if due else min(keys, key=lambda key: key.signs_from)


def new_key(signs_from: float = -math.inf) -> Key:
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return _key(pem.decode().strip(), signs_from)


def _key(pem: str, signs_from: float) -> Key:
    jwk = Signer(pem, "").public_jwk()
    # The RFC 7638 thumbprint, which no way of saving the key can change.
    members = {name: jwk[name] for name in ("crv", "kty", "x", "y")}
    kid = digest(json.dumps(members, separators=(",", ":")).encode())
    return Key(pem, Signer(pem, kid), signs_from)


def read_keys(path: Path) -> list[Key]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        blocks = _BLOCK.findall(text)
        if not blocks or len(blocks) != len(re.findall("-----BEGIN [A-Z ]*PRIVATE", text)):
            raise ValueError("expected one or more whole private keys as PEM")
        if text.count("Signs-From") != sum(bool(start) for start, _, _ in blocks):
            raise ValueError("each Signs-From line must stand directly above a key")
        keys = [_key(pem, _seconds(start) if start else -math.inf) for start, pem, _ in blocks]
        if stated := _SECRETS_KEY.search(text):
            if not re.fullmatch("[0-9a-f]{64}", stated[1]):
                raise ValueError("Secrets-Key must have 64 hexadecimal digits")
            keys[0] = dataclasses.replace(keys[0], inherited=bytes.fromhex(stated[1]))
        return keys
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise SettingsError(f"signing_key: cannot use {path}: {error}") from None


def _seconds(text: str) -> float:
    given = datetime.fromisoformat(text)
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()


def file_text(keys: Sequence[Key]) -> str:
    blocks = "".join(
        f"Signs-From: {moment(key.signs_from)}\n{key.pem}\n" if math.isfinite(key.signs_from) else f"{key.pem}\n"
        for key in keys
    )
    return blocks + "".join(f"Secrets-Key: {key.inherited.hex()}\n" for key in keys if key.inherited)


def rotated(keys: Sequence[Key], after: float) -> list[Key]:
    """The keys still in use, and a new one that signs in `after` seconds."""
    now = time.time()
    first, *rest = *(key for key in keys if state(key, keys, now) != "retired"), new_key(now + after)
    return [dataclasses.replace(first, inherited=keys[0].secrets_key), *rest]


def create(path: Path) -> bool:
    """Write a file with one new key. False if there is one already, which is left alone."""
    try:
        _write(path, [new_key()], over=False)
    except FileExistsError:
        return False
    return True


def replace(path: Path, keys: Sequence[Key]) -> None:
    _write(path.resolve(), keys, over=True)


def _write(path: Path, keys: Sequence[Key], *, over: bool) -> None:
    """In one step, so that a running gateway never reads half a file."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "keys")
            draft.touch(0o600)
            with draft.open("wb") as output:
                output.write(file_text(keys).encode())
                output.flush()
                os.fsync(output.fileno())
            if over:
                # The gateway may run under another account than this command.
                old = path.stat()
                draft.chmod(old.st_mode & 0o777)
                with contextlib.suppress(PermissionError):
                    os.chown(draft, old.st_uid, old.st_gid)
            (os.replace if over else os.link)(draft, path)
    except OSError as error:
        if isinstance(error, FileExistsError) and path.exists():
            raise
        raise SettingsError(f"signing_key: cannot write {path}: {error.strerror}") from None
