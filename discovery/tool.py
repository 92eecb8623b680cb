"""One operation as a tool."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from types import MappingProxyType
from typing import Any

from discovery import compact, media
from discovery.arguments import Layout
from discovery.file_arguments import Swap, swap_files
from discovery.fingerprints import fingerprint
from discovery.names import SAFE_NAME
from discovery.references import Json
from discovery.replies import Response
from discovery.request import Recipe, Request
from discovery.servers import configured_address
from discovery.shapes import Definitions
from discovery.signatures import Signature

_NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True, eq=False)
class Tool(Signature):
    """The schemas are built on first use and share their parts with other tools: do not change them."""

    name: str
    short_name: str
    """The name without its prefix."""
    operation_id: str | None
    summary: str
    description: str = field(repr=False)
    method: str
    path: str
    """As the document writes it."""
    tags: tuple[str, ...]
    deprecated: bool
    security: tuple[tuple[str, ...], ...]
    """Alternatives, each naming the schemes that it needs together."""
    response: Response | None = field(repr=False)
    """The main success reply, if the document has one."""
    _recipe: Recipe = field(repr=False)

    @property
    def base_url(self) -> str | None:
        origin, path = self._recipe.address
        return origin + path if origin else None

    @property
    def base_path(self) -> str:
        """The path of the server's URL, which a document can give without a host."""
        return self._recipe.address.path

    @property
    def _layout(self) -> Layout:
        return self._recipe.layout

    @property
    def _definitions(self) -> Definitions:
        return self._recipe.definitions

    @cached_property
    def compact_schema(self) -> Json:
        """The schema that models see."""
        return self.compact_beside(self.name, self.description)

    @cached_property
    def body_keys(self) -> frozenset[str]:
        return frozenset(argument.key for argument in self._recipe.layout.offered if argument.in_body)

    @property
    def id_headers(self) -> tuple[str, ...]:
        """Headers such as `X-Idempotency-Key`, which `request` leaves out: send a call's own id in each."""
        return self._recipe.layout.id_headers

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that affects validation or the request, and not with wording."""
        return fingerprint(self._recipe, self.security)

    def request(self, arguments: Mapping[str, Any], bound: Mapping[str, Any] = _NOTHING) -> Request:
        """The request for arguments that passed `schema`. Raises `InvalidArgument` for an unsafe value."""
        return self._recipe.request(arguments, bound)

    def swap_files(self, arguments: Mapping[str, Any], prefix: str, swap: Swap) -> Json:
        """The arguments, with `swap` applied to each text that begins with `prefix` and stands where a file can."""
        return swap_files(self._layout, self._definitions, arguments, prefix, swap)

    def takes_body_of(self, media_type: str) -> bool:
        """Whether a body that is passed on as it comes may have this type."""
        offered = self._layout.body.offered if self._layout.body else ()
        return any(fnmatchcase(media_type, media.essence(pattern)) for pattern in offered)

    def matches_path_outside(self, path: str, tools: Iterable["Tool"]) -> bool:
        """Whether a server may take `path`, under the base URL, for one in the document that none of `tools` has."""
        return self._recipe.routes.other_match(path, *(tool._recipe.template for tool in tools)) is not None

    def at(self, base_url: str) -> "Tool":
        """A copy whose requests go to another server, as with `Options.base_url`."""
        return replace(self, _recipe=replace(self._recipe, address=configured_address(base_url)))

    def renamed(self, name: str | None = None, description: str | None = None) -> "Tool":
        """A copy with another whole name (no prefix is added) or description. `short_name` stays."""
        if name is not None and not SAFE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a valid tool name: it must match {SAFE_NAME.pattern}")
        described = self.description if description is None else compact.fit_description(description)
        return replace(self, name=name or self.name, description=described)
