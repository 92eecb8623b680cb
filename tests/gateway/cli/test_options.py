"""The command line laid over the settings file."""

from pathlib import Path

import pytest

from gateway.cli.options import local_caller, settings_from
from gateway.settings.base import SettingsError

URL = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("toolway.yaml").write_text("services: {shop: {openapi: shop.yaml, approval: always}}")


def test_base_url_reaches_the_only_service_in_the_file():
    assert settings_from(None, base_url=URL).services["shop"].base_url == URL


def test_a_folder_does_not_hide_the_service_of_its_name():
    Path("shop").mkdir()
    assert settings_from(None, ["shop"], only_sources=True).services["shop"].approval == "always"


def test_a_named_source_keeps_the_policy_in_the_file():
    shop = settings_from(None, [f"shop={URL}/?a=b"]).services["shop"]
    assert (shop.openapi, shop.approval) == (f"{URL}/?a=b", "always")


def test_the_model_key_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TOOLWAY_MODEL_KEY", "k")
    assert settings_from(None, model="m", model_url=URL).models["default"].key.get_secret_value() == "k"


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"sources": ["a.yaml", "b.yaml"]}, "NAME=SOURCE"),
        ({"sources": ["localhost:8000/openapi.json"]}, "start it with http://"),
        ({"sources": ["http://[::1"]}, "not a valid URL"),
        ({"model": "m"}, "go together"),
    ],
)
def test_bad_flags_name_their_cause(given, fault):
    with pytest.raises(SettingsError, match=fault):
        settings_from(None, **given)


def test_base_url_is_refused_where_it_could_mean_several_services():
    Path("toolway.yaml").write_text("services: {a: {openapi: a.yaml}, b: {openapi: b.yaml}}")
    with pytest.raises(SettingsError, match="--base-url needs a SOURCE"):
        settings_from(None, base_url=URL)


def test_a_file_with_the_other_extension_is_not_passed_over():
    Path("toolway.yaml").rename("toolway.yml")
    with pytest.raises(SettingsError, match="rename it"):
        settings_from(None, ["shop.yaml"])


@pytest.mark.parametrize("tenant", ["", "a\nb", "a" * 257])
def test_a_tenant_that_could_never_be_erased_is_refused(tenant):
    with pytest.raises(SettingsError, match="--tenant"):
        local_caller(tenant, None)
