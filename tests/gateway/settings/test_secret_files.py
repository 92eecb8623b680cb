"""Secrets and certificates in files, and their rotation while the gateway runs."""

import contextlib
import itertools
import json
import ssl
from pathlib import Path

import pytest

import gateway
from gateway.app import reloading
from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from tests.support.certificates import Authority
from tests.support.forward_proxy import forward_proxy
from tests.support.harness import Client
from tests.support.redis import running_redis
from tests.support.sockets import eventually, serving


class Volume:
    """A folder that is updated as the kubelet updates a Secret's: by swapping one symbolic link."""

    def __init__(self, folder):
        self.folder, self._files, self._versions = folder, {}, itertools.count()
        folder.mkdir()

    def put(self, **files):
        self._files |= files
        (version := self.folder / f"..{next(self._versions)}").mkdir()
        for name, text in self._files.items():
            (version / name).write_text(text)
            with contextlib.suppress(FileExistsError):
                (self.folder / name).symlink_to(f"..data/{name}")
        (self.folder / "..next").symlink_to(version.name)
        (self.folder / "..next").replace(self.folder / "..data")

    def __getitem__(self, name):
        return f"${{file:{self.folder / name}}}"


@pytest.fixture
def volume(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_POLL_SECONDS", 0.01)
    return Volume(tmp_path / "secrets")


async def rotate(running, volume, **files):
    before = running.settings
    volume.put(**files)
    await eventually(lambda: running.settings is not before)


def metrics_token(folder, written):
    (folder / "toolway.yaml").write_text(json.dumps({"metrics_token": written}))
    return load_settings(folder / "toolway.yaml").metrics_token.get_secret_value()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", " \r\n\r\n"])
def test_a_secret_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "密钥 1.txt").write_bytes(f"a: ${{HOME}} #密{ending}".encode(encoding))
    assert metrics_token(tmp_path, "<${file:密钥 1.txt}>") == "<a: ${HOME} #密>"


def test_a_path_can_hold_a_variable_and_the_older_forms_keep_their_meaning(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("secret")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert metrics_token(tmp_path, "${file:${CREDENTIALS_DIRECTORY}/token}") == "secret"
    assert metrics_token(tmp_path, "$${file:token} ${file:-default}") == "${file:token} default"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (Path.mkdir, "is not a regular file"),
        (lambda path: path.write_text("\n"), "is empty"),
        (lambda path: path.write_bytes(b"hunter2\xff"), "is not UTF-8 text"),
        (lambda path: path.write_bytes(b"hunter2" * 200_000), "is larger than 1 MB"),
    ],
)
def test_an_unusable_file_names_the_setting_and_the_cause(tmp_path, make, cause):
    make(tmp_path / "token")
    with pytest.raises(SettingsError) as error:
        metrics_token(tmp_path, "${file:token}")
    assert error.value.faults == (f"metrics_token: the file {tmp_path / 'token'} {cause}",)


async def test_rotated_secrets_take_effect_and_a_held_write_survives(world, volume):
    volume.put(caller="caller-1", bank="bank-1", model="model-1")
    running = await world.start(
        auth={"api_keys": [{"key": volume["caller"], "user": "u", "approve": True}]},
        service={"auth": {"bearer": volume["bank"]}},
        models={"default": {"key": volume["model"]}},
    )
    old, new = await world.client(running, "caller-1"), await world.client(running, "caller-2")
    world.model.add("One", "Two")
    await old.chat("Hi")
    held = await old.tool("pay", to="x")

    await rotate(running.gateway, volume, caller="caller-2\n", bank="bank-2\n", model="model-2\n")
    assert (await old.decide(held)).status_code == 401
    assert (await new.decide(held)).json()["outcome"] == "done"
    await new.chat("Hi again")
    assert [write.headers["authorization"] for write in world.bank.writes] == ["Bearer bank-2"]
    assert [headers["authorization"] for headers in world.model.headers] == ["Bearer model-1", "Bearer model-2"]


async def test_an_emptied_file_keeps_the_old_secret_until_it_is_mended(world, volume):
    volume.put(bank="one")
    client = await world.start(service={"auth": {"bearer": volume["bank"]}})
    volume.put(bank="")
    await eventually(lambda: client.gateway.settings_file.faults)
    assert (await client.get("/v1/health")).json()["settingsFaults"][0].endswith("bank is empty")
    await client.tool("list_payments")
    await rotate(client.gateway, volume, bank="two")
    await client.tool("list_payments")
    assert [request.headers["authorization"] for request in world.bank.requests] == ["Bearer one", "Bearer two"]
    await eventually(lambda: not client.gateway.settings_file.faults)


async def test_a_slip_in_the_settings_file_does_not_keep_a_withdrawn_key_in_use(world, volume, tmp_path):
    volume.put(key="one")
    path, data = tmp_path / "toolway.yaml", world.settings(auth={"api_keys": [{"key": volume["key"], "user": "u"}]})
    path.write_text(json.dumps(data))
    async with serving(app := gateway.create_app(path)) as url, Client(url, "one") as one, Client(url, "two") as two:
        running = await app.open()
        path.write_text(json.dumps(data | {"limtis": {}}))
        await eventually(lambda: running.settings_file.faults)
        await rotate(running, volume, key="two")
        assert [(await client.get("/v1/me")).status_code for client in (one, two)] == [401, 200]
        assert "limtis" in running.settings_file.faults[0]

        # A file that the mended settings name is followed from before it exists.
        path.write_text(json.dumps(data | {"metrics_token": volume["metrics"]}))
        await eventually(lambda: "does not exist" in "".join(running.settings_file.faults))
        await rotate(running, volume, metrics="two")
        assert [(await client.get("/metrics")).status_code for client in (one, two)] == [401, 200]


async def test_a_rotated_ca_client_certificate_and_proxy_password_take_effect(world, volume, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    tls = {"ssl_certfile": new.issue("bank.test"), "ssl_ca_certs": new.file, "ssl_cert_reqs": ssl.CERT_REQUIRED}
    async with serving(world.bank, lifespan="off", **tls) as url, forward_proxy() as proxy:
        volume.put(ca=old.pem.decode(), cert=Path(old.issue("client")).read_text(), proxy=proxy.url)
        service = {"base_url": url.replace("http://127.0.0.1", "https://bank.test"), "retries": 0}
        service["tls"] = {"cert": str(volume.folder / "cert")}
        client = await world.start(service=service, network={"proxy": volume["proxy"], "ca": str(volume.folder / "ca")})
        proxy.password = "changed"
        for cause, files in (
            ("407", {"proxy": proxy.url}),
            ("not trusted", {"ca": new.pem.decode()}),
            ("connection", {"cert": Path(new.issue("client")).read_text()}),
        ):
            assert cause in (await client.tool("list_payments")).json()["error"]
            await rotate(client.gateway, volume, **files)
        assert (await client.tool("list_payments")).json()["outcome"] == "done"


@pytest.mark.real
async def test_the_store_takes_a_new_user_but_not_a_new_database(world, volume, postgres):
    import psycopg

    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE ROLE first LOGIN SUPERUSER; CREATE ROLE second LOGIN SUPERUSER")
        volume.put(store=url.replace("toolway@", "first:a@"))
        client = await world.start(store=volume["store"])
        await rotate(client.gateway, volume, store=url.replace("toolway@", "second:b@"))
        admin.execute("ALTER ROLE first NOLOGIN")
        admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'first'")
    assert (await client.decide(await client.tool("pay", to="x"))).json()["outcome"] == "done"
    volume.put(store=postgres.new_database())
    assert await eventually(lambda: client.gateway.settings_file.faults) == ("store: a change needs a restart",)


@pytest.mark.real
async def test_redis_takes_a_new_password(world, volume, tmp_path):
    import redis

    with running_redis(tmp_path / "redis") as server, redis.Redis(port=server.port, host="127.0.0.1") as admin:
        admin.config_set("requirepass", "one")
        volume.put(redis=server.url.replace("//", "//:one@"))
        client = await world.start(redis=volume["redis"], limits={"per_user": "9/minute"}, service={"cache": "1m"})
        await client.tool("list_payments")
        admin.config_set("requirepass", "two")
        admin.client_kill_filter(_type="normal", skipme=True)
        admin.flushall()
        await rotate(client.gateway, volume, redis=server.url.replace("//", "//:two@"))
        for _ in range(2):
            await client.tool("list_payments", owner="a")
        # Without Redis, nothing would be cached and the calls would be counted in memory.
        assert len(world.bank.requests) == 2 and admin.keys("toolway:*user*")
