"""Mistakes in saying where a service's tools come from."""

import pytest

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError

NO_TOKEN_URL = {"auth": {"oauth2": {"client_id": "c", "client_secret": "s"}}}


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ({"grpc": "127.0.0.1:1", "openapi": "a.yaml"}, "`grpc` and `openapi`, but a service is of one kind"),
        ({"brokers": ["127.0.0.1:1"]}, "needs one of .*`asyncapi`"),
        ({"opnapi": "a.yaml"}, "did you mean"),
        ({"mcp": "npx -y a-server"}, "as one list"),
        ({"mcp": ["npx", "a-server"]}, "as one list"),
        ({"mcp": {"command": "npx -y a-server"}}, "as one list"),
        ({"mcp": {"command": ["npx"], "args": ["a-server"]}}, "as one list"),
        ({"mcp": {"url": "http://127.0.0.1:1/mcp"}}, "the URL itself"),
        ({"mcp": "http://127.0.0.1:1/mcp", **NO_TOKEN_URL}, "needs a token_url"),
        ({"grpc": "127.0.0.1:1", **NO_TOKEN_URL}, "needs a token_url"),
    ],
)
def test_the_error_names_the_cause(service, cause):
    with pytest.raises(SettingsError, match=cause):
        load_settings({"services": {"it": service}})
