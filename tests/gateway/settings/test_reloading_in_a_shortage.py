"""A process that has run out of open files does not blame its settings file."""

import asyncio
import errno
from pathlib import Path

from gateway.app import reloading
from gateway.app.settings_file import load_settings
from tests.support.sockets import eventually


async def test_the_settings_are_not_called_gone_and_are_followed_afterwards(tmp_path, monkeypatch):
    (path := tmp_path / "toolway.yaml").write_text("max_resumes: 1")
    followed, refused = reloading.SettingsFile(load_settings(path)), []

    def refuse(path):
        refused.append(path)
        raise OSError(errno.EMFILE, "Too many open files")

    async def apply(settings):
        followed.current = settings

    monkeypatch.setattr(reloading, "_POLL_SECONDS", 0.01)
    following = asyncio.create_task(followed.follow(apply))
    try:
        with monkeypatch.context() as shortage:
            shortage.setattr(Path, "read_bytes", refuse)
            await eventually(lambda: len(refused) > 3)
            assert followed.faults == ()
        path.write_text("max_resumes: 2")
        await eventually(lambda: followed.current.max_resumes == 2)
    finally:
        following.cancel()
