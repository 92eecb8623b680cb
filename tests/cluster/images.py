"""Builds the images with no container engine and no registry: mmdebstrap makes a base, and buildah does the rest.

Usage: python -m tests.cluster.images. buildah makes mounts, so `make test-cluster` gives it a mount namespace.
The machine's apt and pip settings apply, and DEBIAN_MIRROR can name a mirror for the base.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.helm.charts import CHECKOUT
from tests.support.programs import programs_folder

CACHE = programs_folder() / "images"
ARCHIVES = CACHE / "archives"
TAG = "test"
BASE, PAUSE, TOOLWAY = (f"localhost/{name}" for name in ("python-base", "pause", "toolway"))

# As python:3.13-slim is: Debian 13 and Python 3.13, with no manuals or translations.
BASE_RECIPE = [
    "--variant=minbase",
    "--include=python3,python3-venv,python3-pip,python-is-python3,ca-certificates,tzdata,netbase",
    *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")),
    # mmdebstrap copies these from the machine that builds.
    '--customize-hook=cd "$1/etc" && rm -f resolv.conf hostname apt/apt.conf.d/99mmdebstrap apt/sources.list',
    "trixie",
]
BUILDAH = ["buildah", "--root", CACHE / "layers", "--runroot", CACHE / "run", "--storage-driver", "overlay"]


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def buildah(*arguments):
    return output(*BUILDAH, *arguments)


def import_files(name, source, destination, *configuration):
    container = buildah("from", "scratch")
    buildah("add", "--quiet", container, source, destination)
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", *configuration, container)
    buildah("commit", "--quiet", "--rm", "--timestamp", "0", container, f"{name}:{TAG}")


def make_base(work):
    stamp, recipe = CACHE / "base.recipe", " ".join(BASE_RECIPE)
    if stamp.is_file() and stamp.read_text() == recipe:
        return
    (work / "apt.conf").write_text(output("apt-config", "dump", "--no-empty", "Acquire") + "\n")
    mirror = os.environ.get("DEBIAN_MIRROR", "").split()
    output("mmdebstrap", "--quiet", f"--aptopt={work / 'apt.conf'}", *BASE_RECIPE, work / "base.tar", *mirror)
    import_files(BASE, work / "base.tar", "/")
    stamp.write_text(recipe)


def pip_mounts(work):
    """This machine's way to the package index, as mounts, which leave nothing in a layer."""
    lines = (line.partition("=") for line in output(sys.executable, "-m", "pip", "config", "list").splitlines())
    # Variables win over files, and are listed before them.
    known = {name.rpartition(".")[2]: ast.literal_eval(value) for name, _, value in reversed(list(lines))}
    settings = {name: known[name] for name in ("index-url", "proxy", "trusted-host", "cert") if name in known}
    mounts = ["--volume", f"{work / 'pip.conf'}:/etc/pip.conf:ro"]
    if "cert" in settings:
        mounts += ["--volume", f"{settings['cert']}:/etc/pip.pem:ro"]
        settings["cert"] = "/etc/pip.pem"
    (work / "pip.conf").write_text("[global]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))
    return mounts


def main():
    started = time.monotonic()
    shutil.rmtree(ARCHIVES, ignore_errors=True)
    ARCHIVES.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        make_base(work)
        # A Pod's first process, which only holds its namespaces open.
        import_files(PAUSE, shutil.which("catatonit"), "/pause", "--entrypoint", '["/pause", "-P"]', "--user", "65535")
        options = ["--layers", "--isolation", "chroot", "--pull-never", "--build-arg", f"BASE={BASE}:{TAG}"]
        command = [*BUILDAH, "build", *options, *pip_mounts(work), "--tag", f"{TOOLWAY}:{TAG}", CHECKOUT]
        subprocess.run(command, check=True)
    for name in (PAUSE, TOOLWAY):
        archive = ARCHIVES / f"{name.rpartition('/')[2]}.tar"
        buildah("push", "--quiet", f"{name}:{TAG}", f"docker-archive:{archive}:{name}:{TAG}")
    print(buildah("images", "--filter", "dangling=false", "--format", "{{.Name}}: {{.Size}}"))
    print(f"The images took {time.monotonic() - started:.0f} s to build.")


if __name__ == "__main__":
    main()
