"""The `kubernetes` section."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from gateway.settings.base import Location, Url, one_or_many
from gateway.settings.credentials import ServiceAuth
from gateway.settings.network import NetworkSettings, Outbound
from gateway.settings.services import ServicePolicy
from gateway.settings.sources import OpenApiService

LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
"""The name of a namespace or a Service."""


def _namespace(name: str) -> str:
    if not LABEL.fullmatch(name):
        raise ValueError("expected the name of one namespace: lower-case letters, digits and -")
    return name


def _host(pattern: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9*.-]+", pattern):
        raise ValueError("expected a host name such as db.example or *.example, with no scheme or port")
    return pattern.lower().rstrip(".")


def names_or_mapping(value: object) -> object:
    names = one_or_many(value)
    return {str(name): {} for name in names} if isinstance(names, list) else value


class NamespaceSettings(ServicePolicy):
    """The policy for every service found in one namespace."""

    allow_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], BeforeValidator(one_or_many)] | None = (
        None
    )
    """A Service may lead to hosts that match these globs, besides its own Pods. By default it may lead to `localhost`,
    if the namespace has no credentials."""
    max_services: PositiveInt = 500
    """Past this number, the newest Services are left out. Each costs a thread, and a request every `poll`."""

    @property
    def has_credentials(self) -> bool:
        return self.auth != ServiceAuth() or bool(self.tls and self.tls.cert)

    @model_validator(mode="after")
    def _no_document_chooses_the_token_url(self) -> Self:
        if self.auth.oauth2 and not self.auth.oauth2.token_url:
            raise ValueError("auth.oauth2 needs a token_url here, or a document could ask for the client secret")
        return self


class KubernetesSettings(Outbound):
    """The cluster and the namespaces to watch."""

    namespaces: Annotated[
        dict[Annotated[str, AfterValidator(_namespace)], NamespaceSettings],
        Field(min_length=1),
        BeforeValidator(names_or_mapping),
    ]
    """The gateway watches these namespaces. Give their names, or a mapping from each name to the settings for every
    Service in it."""
    api_url: Url | None = None
    """The cluster's API server is at this URL. In a Pod, the gateway needs none, and uses its service account."""
    token_file: Location | None = None
    """This file holds the bearer token for the API server."""
    ca_file: Location | None = None
    """This PEM file holds the API server's certificate authority."""

    def on(self, network: NetworkSettings) -> Self:
        namespaces = {name: namespace.on(network) for name, namespace in self.namespaces.items()}
        return super().on(network).model_copy(update={"namespaces": namespaces})

    def could_find(self, name: str) -> bool:
        """Whether this is `SERVICE.NAMESPACE` or `*.NAMESPACE`, for a namespace that is watched."""
        service, _, namespace = name.partition(".")
        return namespace in self.namespaces and (service == "*" or bool(LABEL.fullmatch(service)))


class DiscoveredService(OpenApiService):
    """A namespace's settings at one Service's address. Unlike an operator, its owner is not trusted."""

    uid: str
    in_cluster: bool = True
    """False for an ExternalName."""

    def proxy_for(self, url: str) -> str | None:
        # No name tells a cluster IP from an address outside.
        return None if self.in_cluster else super().proxy_for(url)
