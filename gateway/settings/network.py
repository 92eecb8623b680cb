"""The `network` section: the company's proxy and certificate authority, and which hosts the proxy is for."""

import ipaddress
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, SecretStr, ValidationInfo, model_validator

from gateway.settings.base import Location, Secret, Section, http_url, one_or_many

_LOCAL_DOMAINS = (".localhost", ".svc", ".cluster.local")
_EXEMPTION = re.compile(r"(?:\*?\.)?(?P<host>[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])\.?(?::(?P<port>\d{1,5}))?")

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def _address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _ascii(host: str) -> str:
    """A name in any script, as it is spelt on the wire."""
    try:
        return host.rstrip(".").encode("idna").decode()
    except UnicodeError:
        return host


@dataclass(frozen=True)
class _Exemption:
    hosts: str | ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int | None = None

    def covers(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.hosts, str):
            return self.hosts in ("*", host) or host.endswith(f".{self.hosts}")
        return (address := _address(host)) is not None and address in self.hosts


def _exemption(entry: str) -> _Exemption:
    if entry == "*":
        return _Exemption(entry)
    match = _EXEMPTION.fullmatch(entry.lower())
    host, port = (match["host"].strip("[]"), match["port"]) if match else (entry, None)
    try:
        return _Exemption(ipaddress.ip_network(host, strict=False), int(port) if port else None)
    except ValueError:
        if not match or host.replace(".", "").isdigit():
            raise ValueError("expected a host, a domain or a range such as 10.0.0.0/8, with no scheme") from None
    return _Exemption(_ascii(host), int(port) if port else None)


def is_local(host: str) -> bool:
    """Whether this name or address means something else, or nothing, on a proxy's machine."""
    if address := _address(host := _ascii(host)):
        return address.is_loopback or address.is_unspecified
    return "." not in host or host.endswith(_LOCAL_DOMAINS)


@lru_cache(maxsize=1024)
def _is_direct(host: str, port: int, no_proxy: tuple[str, ...]) -> bool:
    return is_local(host) or any(_exemption(entry).covers(_ascii(host), port) for entry in no_proxy)


def _valid_exemption(entry: str) -> str:
    _exemption(entry)
    return entry


def no_proxy_entries(value: object) -> object:
    """Text is read as `NO_PROXY` is, so that the variable can be passed on."""
    items = one_or_many(value)
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        return " ".join(items).replace(",", " ").split()
    return value


def none_if_empty(value: object) -> object:
    return None if value == "" else value


def _proxy_url(url: SecretStr) -> SecretStr:
    parts = urlsplit(http_url(url.get_secret_value()))
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError("a proxy's URL has no path; in its password, percent-encode any / ? # or @")
    # The HTTP libraries would each encode other characters in their own way.
    if not unquote(parts.netloc.rpartition("@")[0]).isascii():
        raise ValueError("a proxy's user and password must be ASCII")
    return url


class Certificates(Section):
    """A section that names PEM files. Once one of them is replaced, the section no longer equals its old self."""

    ca: Location | None = None

    _versions: tuple[str, ...] = PrivateAttr(default=())

    @property
    def files(self) -> tuple[str | None, ...]:
        return (self.ca,)

    @model_validator(mode="after")
    def _note_versions(self, info: ValidationInfo) -> Self:
        if info.context:
            self._versions = tuple(info.context["version_of"](file) for file in self.files if file)
        return self


class Tls(Certificates):
    """The CA to trust, and the client certificate to present."""

    ca: Location | None = None
    """Only the authorities in this PEM file and in `network.ca` are trusted for the service and its document."""
    cert: Location | None = None
    """The gateway presents the client certificate in this PEM file."""
    key: Location | None = None
    """This PEM file holds the client certificate's private key."""

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.ca, self.cert, self.key


class NetworkSettings(Certificates):
    """The proxy that outbound requests go through, and a CA that all of them trust."""

    ca: Location | None = None
    """The authorities in this PEM file are trusted as well as the system's."""
    proxy: Annotated[Annotated[Secret, AfterValidator(_proxy_url)] | None, BeforeValidator(none_if_empty)] = None
    """Requests go through the HTTP proxy at this URL, which may itself use HTTPS. A user and a password in the URL are
    percent-encoded."""
    no_proxy: Annotated[
        tuple[Annotated[str, AfterValidator(_valid_exemption)], ...], BeforeValidator(no_proxy_entries)
    ] = ()
    """These hosts are reached directly; give a list, or text with commas. An entry is a domain with its subdomains or
    an address, either with an optional port, or else a range of addresses or `*`."""

    def proxy_for(self, url: str) -> str | None:
        """The proxy's URL, with its password, or None if `url` is reached directly."""
        if self.proxy is None:
            return None
        try:
            parts = urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            return self.proxy.get_secret_value()  # The client refuses such a URL in its own words.
        return None if _is_direct(parts.hostname or "", port, self.no_proxy) else self.proxy.get_secret_value()


class Outbound(Section):
    """A section that names a server. It carries the `network` section, so a change there is a change to it too."""

    _network: NetworkSettings | None = PrivateAttr(default=None)

    @property
    def network(self) -> NetworkSettings:
        return self._network or _no_network()

    def on(self, network: NetworkSettings) -> Self:
        """A copy whose requests use this `network`."""
        copy = self.model_copy()
        copy._network = network
        return copy


_no_network = lru_cache(maxsize=1)(NetworkSettings)
