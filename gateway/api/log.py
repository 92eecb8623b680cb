"""The execution log and its audit records, for the operators of their tenants."""

from typing import Annotated, Any

from pydantic import Field
from pydantic.alias_generators import to_camel
from starlette.responses import Response

from gateway.api.http import Body, Instant, RequestContext, Route, download_response, json_response
from gateway.domain.text import moment
from gateway.settings.auth import Identifier
from gateway.store.executions import Execution, KindFilter, Selection, common_errors, latest, pages
from gateway.store.export import MEDIA_TYPES, Format, export

_NAMES = {
    column: to_camel(column) for column in Execution._fields if column not in ("seals", "previous", "conversation")
}
_NAMES["caller"] = "user"


class Filters(Body):
    """The same filters as `toolway log` has."""

    tenant: Identifier | None = None
    user: Identifier | None = None
    approver: Identifier | None = None
    agent: Identifier | None = None
    tool: Identifier | None = None
    outcome: Identifier | None = None
    trace: Identifier | None = None
    fingerprint: Identifier | None = None
    kind: KindFilter = "all"
    since: Instant = 0
    until: Instant | None = None

    def selection(self, context: RequestContext) -> Selection:
        columns = self.model_dump(include={"approver", "agent", "tool", "outcome", "trace", "fingerprint"})
        equal = {column: value for column, value in (columns | {"caller": self.user}).items() if value}
        return Selection(equal, self.since, self.until, self.kind, context.tenants(self.tenant))


class PageQuery(Filters):
    """One page of rows."""

    limit: Annotated[int, Field(ge=1, le=500)] = 50
    after: Annotated[str, Field(pattern=r"^[0-9]{1,12}(\.[0-9]{1,20})?:[!-~]{1,200}$")] | None = None


class ErrorsQuery(Filters):
    """The most common failures among the latest."""

    limit: Annotated[int, Field(ge=1, le=500)] = 50
    among: Annotated[int, Field(ge=1, le=100_000)] = 1000


class ExportQuery(Filters):
    """A file of all the rows, or of the latest."""

    format: Format = "jsonl"
    limit: Annotated[int, Field(ge=1, le=10**9)] | None = None


def _row_view(row: Execution) -> dict[str, Any]:
    view = {name: getattr(row, column) for column, name in _NAMES.items()}
    return view | {"at": moment(row.at), "outputCut": bool(row.output_cut)}


async def rows(context: RequestContext) -> Response:
    query = context.query(PageQuery)
    at, _, call = (query.after or "").partition(":")
    after = (float(at), call) if call else None
    found = await latest(context.gateway.database, query.selection(context), query.limit + 1, after)
    page = found[: query.limit]
    more = {"next": f"{page[-1].at!r}:{page[-1].call}"} if len(found) > query.limit else {}
    return json_response({"rows": [_row_view(row) for row in page], **more}, headers={"Cache-Control": "no-store"})


async def errors(context: RequestContext) -> Response:
    query = context.query(ErrorsQuery)
    clusters = await common_errors(context.gateway.database, query.selection(context), query.among)
    views = [
        {to_camel(name): value for name, value in each._asdict().items()} | {"lastAt": moment(each.last_at)}
        for each in clusters[: query.limit]
    ]
    counted = sum(each.times for each in clusters)
    return json_response({"errors": views, "counted": counted, "more": counted == query.among})


async def download(context: RequestContext) -> Response:
    query = context.query(ExportQuery)
    pieces = export(pages(context.gateway.database, query.selection(context), query.limit), query.format)
    headers = {
        "Content-Type": MEDIA_TYPES[query.format],
        "Content-Disposition": f'attachment; filename="toolway-log.{query.format}"',
        "Cache-Control": "no-store",
        "X-Accel-Buffering": "no",
    }
    return await download_response(context.http, pieces, headers)


ROUTES = [
    Route("GET", "/v1/log", rows, "operator"),
    Route("GET", "/v1/log/errors", errors, "operator"),
    Route("GET", "/v1/log/export", download, "operator"),
]
