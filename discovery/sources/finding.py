"""Telling an OpenAPI document from anything else, and finding one under a service's root URL."""

import re
from urllib.parse import urlsplit

from discovery.sources.access import is_file, shown
from discovery.sources.errors import Absent, SourceError, Unauthorized, Unreachable
from discovery.sources.loading import Loaded, Loader

USUAL_PLACES = (
    "/openapi.json",
    "/openapi.yaml",
    "/v3/api-docs",
    "/v2/api-docs",
    "/swagger.json",
    "/swagger.yaml",
    "/swagger/v1/swagger.json",
    "/openapi/v1.json",
    "/swagger.v1.json",
    "/swagger/doc.json",
    "/api/openapi.json",
    "/api-json",
    "/api-docs",
    "/api/schema/",
    "/q/openapi",
    "/openapi",
    "/openapi.yml",
    "/openapi/v2",
    "/docs/openapi.json",
    "/apispec_1.json",
    "/.well-known/openapi.json",
)
_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")
_VERSIONS = {"openapi": re.compile(r"3(\.[0-9].*)?"), "swagger": re.compile(r"2(\.0.*)?")}


def fault_of(loaded: Loaded, address: str) -> SourceError | None:
    """Why this is not an OpenAPI 3.x or Swagger 2.0 document, if it is not."""
    if loaded.failure:
        kind, message = loaded.failure
        return kind(message)
    name, data = shown(address), loaded.data
    if data is None:
        return SourceError(f"{name} is empty")
    fields = data if isinstance(data, dict) else {}
    if any(pattern.fullmatch(str(fields.get(key)).strip()) for key, pattern in _VERSIONS.items()):
        return None
    for key in ("openapi", "swagger", "swaggerVersion", "asyncapi", "overlay"):
        if isinstance(fields.get(key), str | int | float):
            version = str(fields[key])[:20]
            return SourceError(
                f"{name} says {key}: {version!r}, but only OpenAPI 3.x and Swagger 2.0 are read"
            )
    return SourceError(f"{name} is not an OpenAPI document: it has no 'openapi' or 'swagger' version")


def find(source: str, loader: Loader, remembered: str | None) -> str:
    """The address of the source's document."""
    first = remembered or source
    loaded = loader.load(first, named=True)
    fault = fault_of(loaded, first)
    if fault is None:
        return first
    if is_file(source) or urlsplit(source).path.lower().endswith(_DOCUMENT_SUFFIXES):
        raise fault
    # A document that is only failing has not moved; another place may describe a different API.
    if isinstance(fault, Unreachable) or (remembered and not _has_gone(fault, loaded)):
        raise fault
    hint = None
    for place in _places(source):
        loaded = loader.load(place, named=True)
        other = fault_of(loaded, place)
        if other is None:
            return place
        if isinstance(other, Unreachable) or loaded.claims_openapi:
            raise other
        if isinstance(other, Unauthorized) and not isinstance(fault, Unauthorized):
            hint = hint or other
    also = f"; {hint}" if hint else ""
    raise SourceError(f"{fault}; no document is at the usual places either, such as /openapi.json{also}")


def _has_gone(fault: SourceError, loaded: Loaded) -> bool:
    # Many services answer an unknown path with their home page, or with an error in JSON, as a 200.
    return isinstance(fault, Absent) or (loaded.size > 0 and not loaded.claims_openapi)


def _places(source: str) -> list[str]:
    parts = urlsplit(source)
    bases = [parts.path.rstrip("/"), ""]
    usual = [parts._replace(path=base + place).geturl() for base in bases for place in USUAL_PLACES]
    return list(dict.fromkeys([source, *usual]))
