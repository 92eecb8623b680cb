"""The wheel holds all that the demo needs, and names all that it depends on."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import run_toolway

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_an_installed_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    programs, elsewhere = tmp_path / "venv/bin", tmp_path / "elsewhere"
    elsewhere.mkdir()
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
    [wheel] = tmp_path.glob("toolway-*.whl")
    # As constraints, the pins choose versions but install nothing that the wheel does not ask for.
    run(programs / "pip", "install", "--no-compile", "--constraint", CHECKOUT / "requirements.lock", wheel)

    ended = await run_toolway(elsewhere, "demo", "--once", program=[programs / "toolway"])

    assert (ended.status, ended.err) == (0, "")
    assert (
        "POST /orders/42/cancel: user=demo-user, agent=default, tool=cancel_order, approved_by=demo-user" in ended.out
    )
    assert list(elsewhere.iterdir()) == []
