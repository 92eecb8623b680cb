import sys

import pytest

from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError


@pytest.mark.parametrize(
    ("extra", "module", "service"),
    [
        ("grpc", "grpc_reflection", {"grpc": "127.0.0.1:1"}),
        ("kafka", "aiokafka", {"asyncapi": "events.yaml", "brokers": "127.0.0.1:1"}),
    ],
)
def test_a_missing_extra_names_its_install_command(extra, module, service, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SettingsError) as raised:
        check_settings({"services": {"it": service}}, tmp_path)
    assert str(raised.value) == f"services.it: this needs the `{extra}` extra: pip install '.[{extra}]'"
