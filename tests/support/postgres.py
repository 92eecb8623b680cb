"""A real PostgreSQL on a free loopback port."""

import contextlib
import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.programs import missing
from tests.support.sockets import free_port


class Postgres:
    def __init__(self, programs, home, account):
        self._programs, self._home, self._account, self._port = programs, home, account, free_port()
        self._names = itertools.count()

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self._home, check=True, stdout=subprocess.DEVNULL, **self._account)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c max_connections=300"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """As in a crash: no checkpoint, and every connection is cut."""
        if (self._home / "data/postmaster.pid").exists():
            self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    @contextlib.contextmanager
    def frozen(self):
        """SIGSTOP for the postmaster and all its children. The kernel still accepts connections and bytes."""
        postmaster = int((self._home / "data/postmaster.pid").read_text().split()[0])
        processes = [postmaster]
        try:
            _signal(processes, signal.SIGSTOP)
            # Until it has stopped, it can start a child that the list would miss.
            while _status(postmaster).get("State", "T")[0] not in "TZ":
                time.sleep(0.001)
            processes += _children(postmaster)
            _signal(processes, signal.SIGSTOP)
            yield
        finally:
            _signal(processes, signal.SIGCONT)

    @contextlib.contextmanager
    def behind_pgbouncer(self, **settings):
        """The URL of an empty database, through a PgBouncer with these settings."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing("PgBouncer")
        url, port = self.new_database(), free_port()
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "any",
        } | settings
        # Older versions keep no prepared statement for a client, which is the harder case, and refuse this setting.
        if int(subprocess.check_output([program, "--version"], text=True).split(".")[1].split()[0]) >= 21:
            settings["max_prepared_statements"] = 0
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._port} user=toolway", "[pgbouncer]"]
        file = self._home / f"pgbouncer-{port}.ini"
        file.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items())]))
        with subprocess.Popen([program, "--quiet", file], **self._account) as pooler:
            try:
                _until_listening(port)
                yield url.replace(f":{self._port}/", f":{port}/")
            finally:
                pooler.kill()

    def dump(self, url):
        return subprocess.check_output([self._programs / "pg_dump", url], encoding="utf-8")

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._names)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "toolway", name)
        return f"postgresql://toolway@127.0.0.1:{self._port}/{name}"


def _until_listening(port):
    for _ in range(500):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise TimeoutError(f"nothing listens on port {port}")


def _status(process):
    try:
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
    except OSError:
        return {}
    return {name: value for name, _, value in (line.partition(":\t") for line in lines)}


def _children(parent):
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and _status(name).get("PPid") == str(parent)]


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)


@contextlib.contextmanager
def running_postgres():
    # Debian keeps the server's programs off PATH.
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    programs = Path(found or missing("PostgreSQL")).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        home, account = Path(folder), {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
        server = Postgres(programs, home, account)
        server._run("initdb", "-D", "data", "-U", "toolway", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.stop()
