"""One of a server's tools, and one attempt at calling it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mcp.shared.inbound import mcp_param_headers

from discovery import Response
from discovery.open_objects import WholeSignature
from discovery.ordering import sorted_keys
from discovery.signatures import ObjectSignature
from discovery.sources.access import without_secrets
from gateway.domain.calls import Result
from gateway.domain.files import File
from gateway.domain.text import digest, json_text
from gateway.settings.sources import McpService
from gateway.sources.examples import example_result
from gateway.sources.interface import Attempt, CallContext, Json, Tool
from gateway.sources.mcp.link import Refused, Sending, Unanswered
from gateway.sources.mcp.results import judge_answer, judge_refusal
from gateway.sources.mcp.server import Server

METHOD = "MCP"


@dataclass(frozen=True)
class Service:
    """What the tools of one source share."""

    name: str
    settings: McpService
    server: Server

    @property
    def address(self) -> str:
        """Fit to show: a command's arguments can hold secrets, as a URL can."""
        mcp = self.settings.mcp
        return without_secrets(mcp) if isinstance(mcp, str) else self.settings.origin

    @property
    def identity(self) -> str:
        """Differs between two servers. It leaves out `env`, as a new secret makes no other server."""
        mcp = self.settings.mcp
        if isinstance(mcp, str):
            return digest(mcp)
        # The default folder moves with the settings file, as it may at each deployment.
        return digest(mcp.command, mcp.cwd) if "cwd" in mcp.model_fields_set else digest(mcp.command)


@dataclass(frozen=True, eq=False, kw_only=True)
class McpTool(Tool):
    """One of a server's tools. Its `path` is its name at the server."""

    signature: ObjectSignature | WholeSignature
    method: str = METHOD
    service: Service
    stated: str
    """The server's whole description, whatever the settings put in its place."""
    response: Response | None
    mirrored: Mapping[tuple[str, ...], str]
    """The arguments that the server also wants as headers."""

    @property
    def fingerprint(self) -> str:
        """A server can make the same name do something else, and then only its description tells."""
        return digest(self.signature.fingerprint, self.stated)

    @property
    def reply_schema(self) -> Json | None:
        return self.response.schema if self.response else None

    def example(self) -> Result:
        return example_result(self.response)

    def prepare(self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]) -> "McpAction":
        return McpAction(self, self.signature.value(arguments, bound))


@dataclass
class McpAction:
    """A `tools/call` with the arguments that the server will get."""

    tool: McpTool
    arguments: Json
    _renewed: bool = False

    @cached_property
    def digest(self) -> str:
        return digest(self.tool.service.identity, self.tool.route, json_text(sorted_keys(self.arguments)))

    def preview(self) -> Json:
        url = f"{self.tool.service.address}#{self.tool.path}"
        return {"method": METHOD, "url": url, "headers": {}, "body": self.arguments}

    async def execute(self, context: CallContext) -> Attempt:
        tool, service, settings = self.tool, self.tool.service, self.tool.service.settings
        if settings.mock:
            await context.begin()
            return Attempt(tool.example())
        user_token = context.scope.caller.token if settings.auth.needs_user_token else None
        if settings.auth.needs_user_token and not user_token:
            return replace(context.no_reply("cannot be called: the user's token is missing"), again="no")
        session, headers = None, mcp_param_headers(tool.mirrored, self.arguments)
        try:
            session = await (service.server.checked_session if context.writes else service.server.session)(user_token)
            answer = await session.call(tool.path, self.arguments, headers, Sending(context, settings.max_reply_size))
        except Unanswered as error:
            return self._unanswered(error, context, was_call=session is not None)
        return await judge_answer(answer, service.name, context)

    def _unanswered(self, error: Unanswered, context: CallContext, was_call: bool) -> Attempt:
        attempt = context.no_reply(str(error), error.health)
        if not isinstance(error, Refused):
            return replace(attempt, again="no") if error.final else attempt
        if was_call:
            attempt = judge_refusal(error, self.tool.service.name, context)
        # Of the refusals of a write, only that of its access token is sure to come before the tool runs.
        is_safe = not context.writes or (error.response.status == 401 and not context.in_doubt)
        if error.is_stale and is_safe and not self._renewed:
            self._renewed = True
            return replace(attempt, again="wait", after=0)
        return attempt
