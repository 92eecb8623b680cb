"""The steps that every result takes."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.calls.values import Result
from gateway.results.errors import short_error
from gateway.results.masking import Masker
from gateway.results.selecting import keep_fields


def shape(result: Result, fields: Sequence[str], masker: Masker | None) -> Result:
    if result.outcome == "done" and fields:
        result = replace(result, body=keep_fields(result.body, fields))
    # Before any cut, which could leave half of a number that no pattern knows.
    if masker:
        error = result.error and masker.text(result.error)
        result = replace(result, body=masker.value(result.body), headers=masker.value(result.headers), error=error)
    return result if result.outcome == "done" else replace(result, body=short_error(result.body))
