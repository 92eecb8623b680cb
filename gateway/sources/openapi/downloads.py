"""Replies that are files: which those are, what each is called, and storing one as it arrives."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

import aiohttp

from discovery import media
from discovery.replies import is_binary_type, read_reply
from gateway.domain.dispositions import disposition
from gateway.domain.errors import Problem
from gateway.sources.interface import CallContext
from gateway.sources.redaction import redacted
from gateway.sources.responses import Response
from gateway.store.database import StoreUnavailable


def announces_file(head: Response) -> bool:
    if head.status >= 300:
        return False
    kind, name = disposition(head.headers.get("Content-Disposition", ""))
    if media.is_json(head.content_type):
        # Some frameworks mark all of their JSON as an attachment, to keep browsers from showing it.
        return kind == "attachment" and name is not None and not name.endswith(".txt")
    return kind == "attachment" or is_binary_type(head.content_type)


def turned_out_binary(response: Response) -> bool:
    """Whether a reply is binary although its type, which may be missing or wrong, did not say so."""
    suspect = not response.content_type or b"\0" in response.body
    return response.status < 300 and suspect and read_reply(response.content_type, response.body).is_binary


async def receive(
    head: Response, reply: aiohttp.ClientResponse, secrets: Sequence[str], context: CallContext, text_limit: int
) -> Response:
    """Stores the reply as a file. Text within the limit also becomes the result's body, as any other text does."""
    # An export with no rows is still a file, but an empty reply with only a type is not.
    is_named = disposition(head.headers.get("Content-Disposition", ""))[1] and reply.method != "HEAD"
    if not (first := await reply.content.readany()) and not (is_named and head.status == 200):
        return head
    stored = await store(head, _redacting(first, reply.content.iter_any(), secrets), context)
    if stored.file and stored.file.size <= text_limit and not is_binary_type(head.content_type):
        await context.make_room(stored.file.size)
        try:
            return replace(stored, body=await context.files.read(stored.file))
        except (Problem, StoreUnavailable):
            return stored
    return stored


async def store(head: Response, content: bytes | AsyncIterator[bytes], context: CallContext) -> Response:
    name = disposition(head.headers.get("Content-Disposition", ""))[1] or context.call.name
    try:
        return replace(head, file=await context.files.save(name, head.content_type, content))
    except (Problem, StoreUnavailable) as error:
        cause = error.detail.rstrip(".") if isinstance(error, Problem) else "The storage for files is unavailable"
        return replace(head, end="too_large", flaw=f"sent a file that could not be kept. {cause}")


async def _redacting(first: bytes, rest: AsyncIterator[bytes], secrets: Sequence[str]) -> AsyncIterator[bytes]:
    """The end of each chunk waits for the next, since a secret may lie across the two."""
    held, longest = first, max((len(secret.encode()) for secret in secrets), default=0)
    async for chunk in rest:
        held = redacted(held + chunk, secrets)
        ready = max(len(held) - longest, 0)
        yield held[:ready]
        held = held[ready:]
    yield redacted(held, secrets)
