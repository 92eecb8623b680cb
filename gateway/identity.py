"""Who is asking."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Caller:
    """A verified caller. It is stored with each message, so it holds no secret."""

    user: str
    tenant: str
    roles: tuple[str, ...] = ()
    kind: Literal["local", "key", "oidc", "browser"] = "local"
    key_id: str | None = None
    """The API key that was used, or that a browser token was made with."""
    claims: dict[str, Any] = field(default_factory=dict)
    acts_for_users: bool = False
    can_approve: bool = True
    only_agent: str | None = None

    def is_same_user(self, other: "Caller") -> bool:
        return (self.user, self.tenant) == (other.user, other.tenant)

    def has_any(self, roles: Collection[str]) -> bool:
        """Whether the caller holds one of `roles`. An empty list asks for none."""
        return not roles or any(role in roles for role in self.roles)


LOCAL = Caller("local", "default", acts_for_users=True)
"""Whoever is on this machine, when no `auth` is set."""
