"""Finding and running the real programs that `.ci/install-programs` installs."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest


def programs_folder():
    return Path(os.environ.get("TOOLWAY_PROGRAMS") or Path.home() / ".cache/toolway-programs").absolute()


def find_program(name, package=None):
    """The path of `name`, from the installer's folder for `package` (default: `name`) or else PATH."""
    folder = programs_folder() / (package or name) / "bin"
    return Path(shutil.which(name, path=folder) or shutil.which(name) or missing(name))


def find_python(version):
    """A Python such as "3.13": this one, the installer's, one on PATH, or one of pyenv's."""
    name = f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    places = [Path(sys.executable).parent, programs_folder() / name / "bin", None]
    for place in [*places, *sorted(pyenv.glob(f"versions/{version}.*/bin"))]:
        # pyenv puts a stand-in on PATH for every version, which fails unless that version is selected.
        found = shutil.which(name, path=place)
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return Path(found)
    return missing(name)


def find_model():
    """The path of granite-4.0-350m as GGUF."""
    model = programs_folder() / "granite/model.gguf"
    return model if model.is_file() else missing("the test model")


def missing(what):
    reason = f"{what} is not installed: run .ci/install-programs"
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextlib.contextmanager
def running(command, *, ready_url, log, seconds=60, **options):
    """Run `command` with its output in `log`, and yield the process once `ready_url` answers 200."""
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + seconds
        with httpx.Client(trust_env=False, timeout=2) as client:
            while not _answers(client, ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _answers(client, url):
    try:
        return client.get(url).status_code == 200
    except httpx.TransportError:
        return False
