"""Runs a command in namespaces and cgroups of its own, and fails if the machine is not as it was afterwards.

Usage: python -m tests.cluster.machine COMMAND...
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.programs import programs_folder

LOGS = programs_folder() / "cluster-logs"
NAME = f"toolway-cluster-{os.getpid()}"
SECONDS = 1800
# The first changes by itself, and reading the second has an effect.
NOT_SETTINGS = {"ns_last_pid", "stat_refresh"}


def own_cgroups():
    """This process's folder in each version 1 hierarchy."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name: Path("/sys/fs/cgroup", name.removeprefix("name="), path[1:]) for _, name, path in entries if name}


def read_all(paths):
    for path in paths:
        with contextlib.suppress(OSError):
            yield path, path.read_text(errors="replace").strip()


def machine_state():
    settings = [path for path in Path("/proc/sys").rglob("*") if path.name not in NOT_SETTINGS]
    writable = [path for path in settings if path.stat().st_mode & 0o200]
    parents = [*Path("/sys/fs/cgroup").iterdir(), *own_cgroups().values()]
    links = json.loads(subprocess.check_output(["ip", "-json", "address"]))
    return {
        *(f"sysctl {path} = {value}" for path, value in read_all(writable)),
        *(f"mount {line}" for line in Path("/proc/self/mounts").read_text().splitlines()),
        *(f"cgroup {path}" for parent in parents for path in parent.iterdir() if path.is_dir()),
        *(f"process {path.parent.name}" for path, text in read_all(Path("/proc").glob("*/cgroup")) if NAME in text),
        *(f"link {link['ifname']} {[address['local'] for address in link['addr_info']]}" for link in links),
    }


def remove_cgroup(folder):
    # The kernel lets go of a cgroup a moment after its last process has ended.
    for _ in range(100):
        with contextlib.suppress(OSError):
            for path, _, _ in os.walk(folder, topdown=False):
                os.rmdir(path)
            return
        time.sleep(0.1)


@contextlib.contextmanager
def new_cgroups():
    """Made below this process's own, so that the limits on it hold for the cluster too."""
    with contextlib.ExitStack() as stack:
        folders = []
        for controllers, parent in own_cgroups().items():
            folder = parent / NAME
            folder.mkdir()
            stack.callback(remove_cgroup, folder)
            folders.append(folder)
            if controllers == "cpuset":
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (folder / name).write_text((parent / name).read_text())
        yield folders


def run_confined(command):
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir(parents=True)
    unshare = ["unshare", "--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup", "--mount-proc", "--kill-child"]
    with new_cgroups() as cgroups, tempfile.TemporaryDirectory() as state:

        def join():
            for folder in cgroups:
                (folder / "cgroup.procs").write_text("0")

        confine = ["bash", Path(__file__).with_name("confine.sh"), state, LOGS]
        return subprocess.run([*unshare, *confine, *command], preexec_fn=join, timeout=SECONDS).returncode


def main():
    if os.geteuid() != 0 or "memory" not in own_cgroups():
        sys.exit("The node can be confined only by root, on Linux with version 1 cgroups.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    before = machine_state()
    try:
        status = run_confined(sys.argv[1:])
    finally:
        after = machine_state()
        for fact in sorted(before ^ after):
            print("Gone:" if fact in before else "New:", fact)
    if before != after:
        sys.exit("The machine is not as it was.")
    print(f"The machine's sysctls, mounts, cgroups, processes and links are as they were. The logs are in {LOGS}.")
    sys.exit(status)


if __name__ == "__main__":
    main()
