"""Who is asking."""

import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

_GUEST = re.compile(r"guest-[0-9a-f-]{36}")


@dataclass(frozen=True, slots=True)
class Caller:
    """A verified caller. It is stored with each message, all but its `token` and `other_tenants`."""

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
    approves_for_others: bool = False
    """Whether a browser token was made to approve other users' calls too."""
    key_user: str | None = field(default=None, compare=False)
    """The `user` of that API key, by which the audit names it."""
    token: str | None = field(default=None, repr=False, compare=False)
    """The user's own access token. It lives only as long as the run that their request began."""
    other_tenants: frozenset[str] | None = field(default=frozenset(), repr=False, compare=False)
    """Those that its key lists. None stands for all."""

    @property
    def tenants(self) -> frozenset[str] | None:
        """The tenants that it may mint tokens for and, as an operator, operate on. None stands for all."""
        return None if self.other_tenants is None else self.other_tenants | {self.tenant}

    def reaches(self, tenant: str) -> bool:
        return tenant == self.tenant or self.other_tenants is None or tenant in self.other_tenants

    @property
    def has_fresh_token(self) -> bool:
        return self.token is not None and float(self.claims["exp"]) > time.time() - 5

    @property
    def is_guest(self) -> bool:
        """Whether this is a browser token that was made for no user."""
        return self.kind == "browser" and _GUEST.fullmatch(self.user) is not None

    @property
    def is_bare_backend(self) -> bool:
        """Whether this is a key that acts for users, and has named none."""
        return self.kind == "key" and self.acts_for_users

    def is_same_user(self, other: "Caller") -> bool:
        return (self.user, self.tenant) == (other.user, other.tenant)

    def has_any(self, roles: Collection[str]) -> bool:
        """Whether the caller holds one of `roles`. An empty list asks for none."""
        return not roles or any(role in roles for role in self.roles)


def claim(claims: Mapping[str, Any], path: str) -> Any:
    """A claim by its name, which may hold dots, or else by a dotted path into nested claims."""
    if path in claims:
        return claims[path]
    head, dot, rest = path.partition(".")
    return claim(claims[head], rest) if dot and isinstance(claims.get(head), dict) else None
