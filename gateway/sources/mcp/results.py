"""What a server's reply says of a call, and its content as a body and files."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import mcp_types as types

from discovery import media
from discovery.references import mapping, sequence, text
from discovery.replies import decode_reply, describe
from gateway.domain.calls import Outcome, Result
from gateway.domain.errors import Problem
from gateway.domain.files import File
from gateway.sources.interface import Attempt, CallContext, Json
from gateway.sources.mcp.link import Answer, Refused
from gateway.sources.redaction import redacted, redacted_json, redacted_text
from gateway.store.database import StoreUnavailable

# With these a server turns a request away. Any other error can also come after the tool has acted.
_TURNED_AWAY = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
# The TypeScript SDK reports these as it does a refusal, though the tool has run to its end.
_AFTER_RUNNING = re.compile(
    r"(MCP error -?\d+: )*(Output validation error|Invalid structured content for tool|Tool \S+ has an output schema)"
)


def judge_refusal(refusal: Refused, service: str, context: CallContext) -> Attempt:
    """Judges as for any HTTP service, except that a 303 or a 500 does not tell what became of an MCP write."""
    attempt, status = refusal.response.as_attempt(service, context), refusal.response.status
    if context.writes and status in (303, 500):
        result = replace(attempt.result, outcome="unknown", error=f"The service {service} {refusal}.")
        return replace(attempt, result=result)
    return attempt


async def judge_answer(answer: Answer, service: str, context: CallContext) -> Attempt:
    failed: Outcome = "unknown" if context.in_doubt else "failed"
    doubtful: Outcome = "unknown" if context.writes else "failed"
    reply, error = answer.message.get("result"), answer.message.get("error")
    if error is not None or not isinstance(reply, dict):
        has_run = _has_run(mapping(error).get("message"))
        outcome = failed if mapping(error).get("code") in _TURNED_AWAY and not has_run else doubtful
        said = f"The service {service} answered with {'no result' if error is None else 'an error'}."
        return Attempt(Result(outcome, 200, redacted_json(error, answer.secrets), error=said), health="request_failed")
    if reply.get("resultType", "complete") != "complete" or "task" in reply:
        said = f"The service {service} wants more input or began a task, and the gateway supports neither."
        return Attempt(Result(doubtful, error=said), health="up")
    result = Result("done", 200)
    if reply.get("isError"):
        has_run = any(_has_run(mapping(block).get("text")) for block in sequence(reply.get("content")))
        result = Result(doubtful if has_run else failed, 200, error=f"The service {service} reported an error.")
    # The outcome stands if the time runs out while files are stored.
    context.known = Attempt(replace(result, partial=True, warnings=("Its content was not kept in time.",)), health="up")
    content = _Content(context, answer.secrets)
    parts = [await content.part(mapping(block)) for block in sequence(reply.get("content"))]
    body = parts[0] if len(parts) == 1 else parts or None
    if reply.get("structuredContent") is not None and not (reply.get("isError") and parts):
        body = reply["structuredContent"]
    files, warnings = tuple(content.files), tuple(dict.fromkeys(content.warnings))
    body = redacted_json(body, answer.secrets)
    return Attempt(replace(result, body=body, files=files, warnings=warnings), health="up")


def _has_run(said: Any) -> bool:
    return bool(_AFTER_RUNNING.match(text(said)))


@dataclass
class _Content:
    """Turns blocks into parts of a body, and stores those that are files."""

    context: CallContext
    secrets: Sequence[str]
    files: list[File] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    async def part(self, block: Json) -> Any:
        match block.get("type"):
            case "text":
                return _data(text(block.get("text")))
            case "image" | "audio":
                return await self._binary(self.context.call.name, block, block.get("data"))
            case "resource":
                resource = mapping(block.get("resource"))
                name = unquote(text(resource.get("uri")).rpartition("/")[2]) or self.context.call.name
                if not isinstance(words := resource.get("text"), str):
                    return await self._binary(name, resource, resource.get("blob"))
                await self._keep(name, text(resource.get("mimeType")) or "text/plain", words.encode())
                return _data(words)
        return block

    async def _binary(self, name: str, block: Json, encoded: Any) -> str:
        content_type = text(block.get("mimeType")) or media.BYTES
        try:
            content = base64.b64decode("".join(encoded.split()), validate=True)
        except (AttributeError, ValueError):
            self.warnings.append("A file of the reply is not valid base64, and was left out.")
            return describe(content_type, 0)
        if not self.context.files.keeps_replies:
            self.warnings.append("`body` has only the type and size of a file, not its content.")
        await self._keep(name, content_type, content)
        return describe(content_type, len(content))

    async def _keep(self, name: str, content_type: str, content: bytes) -> None:
        if not self.context.files.keeps_replies:
            return
        name, content = redacted_text(name, self.secrets), redacted(content, self.secrets)
        try:
            self.files.append(await self.context.files.save(name, content_type, content))
        except (Problem, StoreUnavailable) as error:
            cause = error.detail if isinstance(error, Problem) else "The storage for files is unavailable."
            self.warnings.append(f"A file of the reply could not be kept. {cause}")


def _data(words: str) -> Any:
    """Most servers give JSON as text, where `fields`, masks and templates could not reach into it."""
    value = decode_reply("application/json", words.encode()) if words.lstrip().startswith(("{", "[")) else None
    return value if isinstance(value, dict | list) else words
