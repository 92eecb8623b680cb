"""The `webhooks` section."""

import base64
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from gateway.settings.base import Secret, http_url, one_or_many
from gateway.settings.network import Outbound

EventType = Literal[
    "approval.requested",
    "approval.decided",
    "approval.expired",
    "call.unknown",
    "plan.finished",
    "conversation.answered",
]


def _key_of(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().removeprefix("whsec_")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""


def _usable(secret: SecretStr) -> SecretStr:
    if not _key_of(secret):
        raise ValueError('expected whsec_ and a key in base64, as from: echo "whsec_$(openssl rand -base64 32)"')
    return secret


def _address(url: SecretStr) -> SecretStr:
    http_url(url.get_secret_value())
    return url


class Webhook(Outbound):
    """A receiver of signed notifications. Its URL is kept secret, since many hold a token."""

    url: Annotated[Secret, AfterValidator(_address)]
    """Notifications are posted to this URL. The gateway treats it as a secret, since many such URLs hold a token."""
    secret: Annotated[Secret, AfterValidator(_usable)]
    """Notifications are signed with this key, which is `whsec_` and base64. `echo "whsec_$(openssl rand -base64 32)"`
    makes one."""
    events: Annotated[tuple[EventType, ...], BeforeValidator(one_or_many), Field(min_length=1)] = get_args(EventType)
    """The receiver gets these kinds of event, and by default all."""

    @property
    def key(self) -> bytes:
        return _key_of(self.secret)
