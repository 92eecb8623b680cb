"""A real Gitea on a free loopback port, with one administrator."""

import contextlib
import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.programs import find_program, running
from tests.support.sockets import free_port

USER = "sample-admin"

# All that could reach beyond this machine is off.
SETTINGS = """\
RUN_USER = {account}
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
GRACEFUL_HAMMER_TIME = 1s
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[repository]
DISABLE_MIGRATIONS = true
[mirror]
ENABLED = false
[actions]
ENABLED = false
"""


@dataclass(frozen=True)
class Gitea:
    url: str
    user: str
    token: str = field(repr=False)
    password: str = field(repr=False)


@contextlib.contextmanager
def running_gitea(folder):
    """Yield a new Gitea, whose document is at `url + "/swagger.v1.json"`. Its log goes into `folder`."""
    installed = find_program("gitea")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    port, password = free_port(), secrets.token_hex(12)
    url = f"http://127.0.0.1:{port}"
    # Gitea refuses to run as root, and another account can enter neither root's home nor pytest's
    # folders. So the program and its data get a temporary folder that the account owns.
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    with tempfile.TemporaryDirectory(prefix="gitea-") as home:
        program = shutil.copy(installed, home)
        settings = Path(home, "app.ini")
        settings.write_text(SETTINGS.format(account=account.pw_name, home=home, port=port))
        options = {"cwd": home, "env": {"HOME": home, "USER": account.pw_name, "PATH": os.environ["PATH"]}}
        if os.geteuid() == 0:
            for path in (home, program, settings):
                os.chown(path, account.pw_uid, account.pw_gid)
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        gitea = [program, "--config", settings, "--work-path", home]

        def run(arguments):
            done = subprocess.run([*gitea, *arguments.split()], capture_output=True, text=True, timeout=60, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run("migrate")
        run(
            f"admin user create --admin --username {USER} --password {password}"
            f" --email {USER}@example.com --must-change-password=false"
        )
        token = run(f"admin user generate-access-token --username {USER} --scopes all --raw").split()[-1]
        with running([*gitea, "web"], ready_url=f"{url}/api/v1/version", log=folder / "gitea.log", **options):
            yield Gitea(url, USER, token, password)
