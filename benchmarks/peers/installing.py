"""Each peer in an environment of its own, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

PEERS = {"fastmcp": "fastmcp==4.2.10", "litellm": "litellm[proxy]==1.108.22"}
# Both would otherwise look things up on the internet.
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}


def installed(peer: str) -> Path:
    """The folder of its programs."""
    return environment(f"peer-{peer}", PEERS[peer])


def environment(name: str, requirement: str) -> Path:
    """The folder of programs of an environment that holds `requirement`. It is made once."""
    folder = Path(os.environ.get("TOOLWAY_PROGRAMS") or Path.home() / ".cache/toolway-programs", name)
    stamp = folder / ".recipe"
    if not stamp.exists() or stamp.read_text().strip() != requirement:
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)
        stamp.write_text(requirement)
    return folder / "bin"
