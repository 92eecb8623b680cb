"""Which of the manual's YAML blocks are settings."""

from difflib import get_close_matches

import pytest

from discovery.sources import parse_text
from gateway.settings.root import Settings
from tests.support.manual import PAGES, ROOT, blocks

CHART = parse_text((ROOT / "helm/toolway/values.yaml").read_bytes(), "values.yaml")


def is_chart_value(key, value):
    """The chart has `redis` and `service` too, with keys of its own."""
    own = CHART.get(key)
    return isinstance(own, dict) and isinstance(value, dict) and bool(own) and set(value) <= set(own)


def settings_in(text):
    """A block is settings if a top-level key is a setting's, or nearly so. Chart values hold them under `settings`."""
    data = parse_text(text.encode(), "example.yaml", unique_keys=True)
    if not isinstance(data, dict):
        return None
    if "settings" in data:
        return data["settings"]
    keys = [key for key, value in data.items() if not is_chart_value(key, value)]
    return data if any(get_close_matches(str(key), Settings.model_fields, 1, 0.8) for key in keys) else None


def examples():
    return [
        pytest.param(data, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, "yaml"), 1)
        if (data := settings_in(text)) is not None
    ]
