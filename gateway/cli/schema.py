"""The `toolway schema` command."""

import json

from gateway.settings.json_schema import settings_schema


def schema_text() -> str:
    return json.dumps(settings_schema(), indent=2) + "\n"


def schema() -> None:
    """Print a JSON Schema of the settings file, with which an editor completes keys and marks mistakes."""
    print(schema_text(), end="")
