"""What the settings take from outside themselves: `${NAME}` from the environment, and `${file:PATH}` from a file."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from gateway.settings.base import path_from
from sidecar.capacity.shortage import shortage_in

# A path cannot start with a dash, since `${file:-text}` is the variable `file` with a default.
_VARIABLE = re.compile(
    r"\$(?P<escaped>\$?)\{(?:file:(?!-)(?P<path>(?:\$\{\w+\}|[^{}])+)|(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?)\}"
)
_LARGEST_SECRET = 1024**2


def content_of(path: Path) -> bytes:
    """Empty for whatever is not a readable file, such as a pipe, which could block."""
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError as error:
        if shortage_in(error):  # That says nothing of the file.
            raise
        return b""


def as_written(text: str) -> str:
    """How the settings spell this text, so that no part of it is taken for a variable."""
    return _VARIABLE.sub(lambda match: f"${match[0]}", text)


@dataclass(frozen=True)
class Variables:
    """Fills in one reading of the settings, and notes each file that it reads, so that the file can be followed."""

    folder: Path
    files: dict[Path, bytes]

    def fill(self, text: str) -> tuple[str, list[str]]:
        """The text with its variables filled in, and the reason for each that could not be."""
        faults: list[str] = []
        if re.fullmatch(r"\$\{[^{}]*\}", text) and not _VARIABLE.fullmatch(text):
            faults.append(
                "write a variable as ${NAME}, ${NAME:-default} or ${file:PATH}; a NAME has letters, digits and _"
            )

        def value(match: re.Match[str]) -> str:
            if match["escaped"]:
                return match[0][1:]
            try:
                if match["path"]:
                    return self._from_file(_VARIABLE.sub(value, match["path"]).strip())
                return _from_environment(match["name"], match["default"])
            except ValueError as error:
                faults.append(str(error))
                return ""

        return _VARIABLE.sub(value, text), faults

    def version_of(self, file: str) -> str:
        return hashlib.sha256(self._read(Path(file))).hexdigest()

    def _read(self, path: Path) -> bytes:
        if path not in self.files:
            self.files[path] = content_of(path)
        return self.files[path]

    def _from_file(self, name: str) -> str:
        path = path_from(self.folder, name)
        content = self._read(path)
        if len(content) > _LARGEST_SECRET:
            raise ValueError(f"the file {path} is larger than 1 MB")
        try:
            text = content.decode(json.detect_encoding(content)).strip()
        except UnicodeError:
            raise ValueError(f"the file {path} is not UTF-8 text") from None
        if not text:
            raise ValueError(f"the file {path} {_why_empty(path)}")
        return text


def _why_empty(path: Path) -> str:
    if not os.path.isfile(path):
        return "is not a regular file" if os.path.exists(path) else "does not exist"
    return "is empty" if os.access(path, os.R_OK) else "may not be read by this user"


def _from_environment(name: str, default: str | None) -> str:
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set")
    return os.environ[name]
