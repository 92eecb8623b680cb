"""Filling a store with one user's data, archiving it, and searching what is left."""

import gzip
from dataclasses import replace

from gateway.app.archiver import Archiver
from gateway.settings.storage import ArchiveSettings
from gateway.store.archive import records
from gateway.store.archive.objects import Archive, archive_bucket
from gateway.store.database import select
from gateway.store.executions import Selection
from tests.support.files import upload
from tests.support.scripted_model import call


async def live_a_little(world, client, user, word, conversation="c"):
    """A chat with a file, an approved write and a rating, and a direct read."""
    file = await upload(client, f"{word}.txt", f"file of {word}".encode(), userId=user)
    world.model.add(call("pay", {"to": word}), f"Paid {word}")
    held = await client.chat(f"Pay {word}", conversation, userId=user, files=[file["id"]])
    assert (await client.decide(held, userId=user)).status_code == 200
    rating = {"rating": "bad", "comment": f"slow {word}"}
    await client.post(f"/v1/conversations/{conversation}/feedback", params={"userId": user}, json=rating)
    await client.post("/v1/tools/get_account", params={"userId": user}, json={"account_id": word})
    await client.gateway.pipeline.executions.flush()


def archiver(client, to, **changes):
    """One for which everything is old. The gateway's own chore stays off."""
    gateway, archive = client.gateway, ArchiveSettings(to=str(to), after=0.001, options=changes.pop("options", {}))
    settings = gateway.settings.model_copy(update={"archive": archive, **changes})
    made = Archiver(gateway.database, gateway.files, lambda: settings)
    made.settings, made.archive = settings, Archive(gateway.database, archive_bucket(settings))
    return made


async def exported(archive, **wanted):
    return [row async for page in records.pages(archive, replace(Selection(), **wanted), None) for row in page]


async def count(client, table):
    return (await select(client.gateway.database, f"SELECT count(*) FROM {table}"))[0][0]


def bytes_under(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(gzip.decompress(it.read_bytes()) if it.suffix == ".gz" else it.read_bytes() for it in files)
