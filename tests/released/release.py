"""Release 0.1.0 as a program: its source comes from this clone's history, and its packages from this environment."""

import shutil
import subprocess
from pathlib import Path

import pytest

COMMIT = "3ac4ee8"
_CHECKOUT = Path(__file__).parents[2]


def unpack(folder):
    """Returns the environment variables under which `toolway` is that release."""
    command = ["git", "archive", COMMIT, "gateway", "discovery", "parsing", "sidecar"]
    archive = shutil.which("git") and subprocess.run(command, cwd=_CHECKOUT, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"commit {COMMIT} is not in this clone's history")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
