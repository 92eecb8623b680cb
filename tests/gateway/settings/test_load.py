"""From a file to checked settings."""

import pytest

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError

SHOP = "services:\n  shop:\n    openapi: shop.yaml\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "toolway.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "toolway.yaml")

    return load


@pytest.fixture
def faults(load):
    def faults(text):
        with pytest.raises(SettingsError) as raised:
            load(text)
        return list(raised.value.faults)

    return faults


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("${FILLED}", "a: {b} ${EMPTY}"),
        ("x${EMPTY}y", "xy"),
        ("${EMPTY:-other}", "other"),
        ("${ABSENT:-other}", "other"),
        ("$${FILLED}", "${FILLED}"),
        ("$5 and ${{ amount }}", "$5 and ${{ amount }}"),
    ],
)
def test_variables_are_filled_in_once_and_stay_text(load, monkeypatch, written, read):
    monkeypatch.setenv("FILLED", "a: {b} ${EMPTY}")
    monkeypatch.setenv("EMPTY", "")
    assert load(f"issuer: '{written}'").issuer == read


def test_all_faults_come_together(faults):
    found = faults(SHOP + "    pol: 5s\n    timeout: soon\n    base_url: ${NO_SCHEME}://${NO_HOST}\nmodles:\n")
    assert sorted(found) == [
        "modles: unknown setting; did you mean 'models'?",
        "services.shop.base_url: the environment variable NO_HOST is not set",
        "services.shop.base_url: the environment variable NO_SCHEME is not set",
        "services.shop.pol: unknown setting; did you mean 'poll'?",
        "services.shop.timeout: expected a value such as 500ms, 10s, 5m, 2h or 30d",
    ]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (SHOP + "    bind: {name: }", "services.shop.bind.name"),
        (SHOP + "    auth:\n", "services.shop.auth"),
        (SHOP + "    auth: {bearer: '${SHOP-TOKEN}'}", "services.shop.auth.bearer"),
        ("services:\n  shop:\n", "services.shop.openapi"),
        ("agents: {a: {services: [shop]}}", "agents.a.services"),
    ],
)
def test_a_half_written_setting_is_not_dropped(faults, text, place):
    assert [fault.partition(": ")[0] for fault in faults(text)] == [place]


def test_an_empty_section_is_absent_but_an_empty_agent_exists(load):
    settings = load(SHOP + "    tools:\n    # pay: {}\nmodels:\nagents:\n  support:\n")
    assert (settings.services["shop"].tools, settings.models, list(settings.agents)) == ({}, {}, ["support"])
    assert list(load("# nothing yet").agents) == ["default"]


def test_paths_count_from_the_file(load, tmp_path):
    settings = load(SHOP)
    assert settings.services["shop"].openapi == str(tmp_path / "shop.yaml")
    assert settings.data_dir == str(tmp_path / ".toolway")


@pytest.mark.parametrize(
    ("written", "meant"),
    [("~/a", "home/a"), ("./~/a", "~/a"), ("./~a", "~a"), ("~no-such-user/a", "~no-such-user/a")],
)
def test_only_a_leading_tilde_means_a_home_folder(load, tmp_path, monkeypatch, written, meant):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    path = tmp_path / meant
    path.parent.mkdir(exist_ok=True)
    path.write_text("read")
    settings = load(f"data_dir: {written}\narchive: {{to: {written}}}\nissuer: ${{file:{written}}}")
    assert (settings.data_dir, settings.archive.to, settings.issuer) == (str(path), path.as_uri(), "read")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = SHOP + "issuer: 银行\n"
    assert load(text.replace("\n", "\r\n"), encoding) == load(text)


@pytest.mark.parametrize(
    "line",
    [
        "auth: hunter2",
        "auth: {bearer: [hunter2]}",
        "auth: {baerer: hunter2}",
        "auth: {bearer:hunter2}",
        "auth: {bearer=hunter2}",
        "auth: {headers: {X-Key:hunter2}}",
        "auth: {bearer: 'hunter2}",
        "auth: {bearer: hunter2, bearer: hunter2}",
        "auth: {bearer: @hunter2}",
        "base_url: ftp://me:hunter2@127.0.0.1",
        "timeout: ${PASSWORD}",
    ],
)
def test_no_fault_shows_a_secret(faults, monkeypatch, line):
    monkeypatch.setenv("PASSWORD", "hunter2")
    assert "hunter2" not in "\n".join(faults(f"{SHOP}    {line}\n"))


def test_settings_do_not_show_their_secrets(load):
    settings = load(SHOP + "    auth: {bearer: hunter2}\nmodels: {m: {name: m, url: 'http://127.0.0.1', key: hunter2}}")
    assert settings.services["shop"].auth.bearer.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(settings)
