"""What the ASGI and the WSGI middleware share: their options, and the decision to admit a request.

`_admit` is the whole path of that decision: identify the caller, check approval and the document, then take the
Idempotency-Key. A step that raises `Refusal` keeps the request from the application.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar
from urllib.parse import quote

from sidecar.approval import ApprovalRule
from sidecar.binding import RequestHead
from sidecar.context import AgentContext
from sidecar.dedupe.gate import Dedupe
from sidecar.dedupe.recorder import Recording
from sidecar.dedupe.records import StoredReply, attempt_for, idempotency_key
from sidecar.keys import KeyCache
from sidecar.refusal import Refusal
from sidecar.request import PATH_CHARACTERS
from sidecar.token import DEFAULT_ISSUER, FORWARDED_HEADER, HEADER
from sidecar.used_tokens import UsedTokens, choose_used_tokens
from sidecar.verifier import Verifier, expired, has_expired

logger = logging.getLogger("sidecar")

App = TypeVar("App")
ReadBody = Callable[[], Awaitable[bytes]]


@dataclass(frozen=True)
class Admitted:
    """A request that passed. With an Idempotency-Key, it has a `stored` reply or a `recording` to make."""

    context: AgentContext | None
    stored: StoredReply | None = None
    recording: Recording | None = None


class Middleware(Generic[App]):
    """What the middlewares for every kind of server share. docs/topics/sidecar.md explains each option."""

    def __init__(
        self,
        app: App,
        *,
        audience: str,
        jwks_url: str,
        issuer: str = DEFAULT_ISSUER,
        mode: Literal["require", "optional"] = "require",
        public: Iterable[str] = (),
        max_body_bytes: int = 32 * 1024 * 1024,
        used_tokens: UsedTokens | None = None,
        redis: str | None = None,
        require_approval: bool = False,
        reads: Iterable[str] = (),
        enforce: str | None = None,
        dedupe: str | None = None,
        dedupe_expiry: float = 24 * 60 * 60,
        forwarded_from: Iterable[str] = (),
        on_verdict: Callable[[str], None] | None = None,
    ) -> None:
        if mode not in ("require", "optional"):
            raise ValueError(f"mode must be 'require' or 'optional', not {mode!r}")
        self.app = app
        self._mode = mode
        self._public = _public_paths(public)
        self._max_body_bytes = max_body_bytes
        self._audience = audience
        self._forwarded_from = listed(forwarded_from)
        if audience in self._forwarded_from:
            raise ValueError("forwarded_from cannot hold the service's own audience: its tokens would fit any request")
        used_tokens = choose_used_tokens(used_tokens, redis)
        self._verifier = Verifier(audience=audience, issuer=issuer, keys=KeyCache(jwks_url), used_tokens=used_tokens)
        self._approval = ApprovalRule(listed(reads)) if require_approval else None
        self.dedupe = None if dedupe is None else Dedupe(dedupe, dedupe_expiry)
        self._on_verdict = on_verdict
        self._contract = None
        if enforce is not None:
            from sidecar.contract.validator import Contract

            self._contract = Contract(enforce)

    def is_public(self, path: str) -> bool:
        """For a path that is already decoded."""
        return quote(path, safe=PATH_CHARACTERS) in self._public

    async def _admit(self, head: RequestHead, read_body: ReadBody, *, has_reply: bool = True) -> Admitted:
        """Report the verdict, and raise it if it is a refusal. A WebSocket has no reply that could be stored."""
        attempt = stored = None
        try:
            if context := await self._identify(head, read_body):
                await self._check_approval_and_contract(context, head, read_body)
                if self.dedupe and has_reply and idempotency_key(head):
                    attempt = attempt_for(self._audience, context, head, await read_body())
                    stored = await self.dedupe.admit(attempt)
                # Judging the request and recording its key can take seconds, and a late write must not begin.
                if not stored and has_expired(context):
                    if self.dedupe and attempt:
                        await self.dedupe.withdraw(attempt)
                    raise expired()
        except Refusal as refusal:
            logger.info("Refused %s %r: %s", head.method, head.path, refusal.reason)
            self._report(refusal.reason)
            raise
        self._report("verified" if context else "anonymous")
        if self.dedupe and attempt and not stored:
            return Admitted(context, recording=self.dedupe.recording(attempt, head.method))
        return Admitted(context, stored)

    async def _identify(self, head: RequestHead, read_body: ReadBody) -> AgentContext | None:
        if head.path in self._public:
            return None
        if (token := _token(head, HEADER)) is not None:
            return await self._verifier.verify(token, head, read_body)
        if self._forwarded_from and (token := _token(head, FORWARDED_HEADER)) is not None:
            return await self._verifier.verify_forwarded(token, self._forwarded_from)
        if self._mode == "require":
            raise Refusal("missing_token", f"The request has no {HEADER} header.")
        return None

    async def _check_approval_and_contract(self, context: AgentContext, head: RequestHead, read_body: ReadBody) -> None:
        if self._approval:
            self._approval.check(context, head)
        if self._contract and not _fetches_document(context, head):
            await self._contract.check(head, await read_body())

    def _report(self, verdict: str) -> None:
        try:
            if self._on_verdict:
                self._on_verdict(verdict)
        except Exception:
            # An Idempotency-Key may be taken by now. If this error ended the request, the key would stay in flight.
            logger.exception("on_verdict failed")


def _token(head: RequestHead, header: str) -> str | None:
    wanted = header.lower()
    # WSGI servers join the values of a repeated header with commas, which no token contains.
    tokens = [token for name, value in head.headers if name.lower() == wanted for token in value.split(",")]
    if len(tokens) > 1:
        raise Refusal("malformed_token", f"The request has more than one {header} header.")
    return tokens[0] if tokens else None


def _fetches_document(context: AgentContext, head: RequestHead) -> bool:
    """Whether this is the gateway fetching the document. `enforce` exempts it, as few documents list that path."""
    by_gateway = context.user == context.claims["iss"] and context.tool is None and context.forwarded_by is None
    return by_gateway and head.method == "GET"


def listed(values: Iterable[str]) -> list[str]:
    # Iterating over a lone string gives its letters, so `public="/health"` would make "/" public.
    return [values] if isinstance(values, str) else list(values)


def _public_paths(public: Iterable[str]) -> frozenset[str]:
    paths = listed(public)
    for path in paths:
        if not path.startswith("/") or "?" in path:
            raise ValueError(f"a public path starts with / and has no query, unlike {path!r}")
    return frozenset(quote(path, safe=PATH_CHARACTERS + "%") for path in paths)
