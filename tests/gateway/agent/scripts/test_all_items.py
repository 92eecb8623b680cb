"""`all_items` against one list, paged in the ways that services do it. The model is scripted."""

import json
from urllib.parse import parse_qsl

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gateway.agent.scripts.pages import Incomplete, pages
from gateway.domain.calls import Result
from gateway.settings.tools import Paging
from gateway.sources.paging import Controls, Reply, find_controls, find_page
from tests.support.scripted_model import call
from tests.support.sockets import serving

ROWS = [{"id": number} for number in range(1, 8)]
IDS = [row["id"] for row in ROWS]


def at(start):
    """Three rows, and where the next three begin."""
    start = int(start or 0)
    return ROWS[start : start + 3], start + 3 if start + 3 < len(ROWS) else None


def numbered(query, first=1, name="page"):
    return at((max(int(query.get(name, first)), first) - first) * 3)


def link_header(q):
    rows, end = at(q.get("from"))
    return rows, {"Link": f'</rows?a=1,2>; rel="first", </rows?from={end}>; rel="next last"'} if end else {}


def django(q):
    rows, end = numbered(q)
    return {"count": 7, "next": end and f"{q['origin']}/rows?page={end // 3 + 1}", "previous": None, "results": rows}


def stripe(q):
    rows, end = at(q.get("starting_after"))
    return {"object": "list", "url": "/rows", "has_more": bool(end), "data": rows}


def google(q):
    # An empty page in the middle, with its list left out.
    if q.get("pageToken") == "gap":
        return {"nextPageToken": "3"}
    rows, end = at(q.get("pageToken"))
    return {"things": rows} | ({"nextPageToken": "gap" if end == 3 else str(end)} if end else {})


def token(build, name):
    def answer(q):
        rows, end = at(q.get(name))
        return build(rows, end and str(end))

    return answer


def second_is(reply):
    return "page", lambda q: reply if q.get("page") == "2" else django(q)


# By name: the operation's arguments, and its reply to a query.
WHOLE = {
    "link header": ("", link_header),
    "django": ("page", django),
    "stripe": ("limit starting_after", stripe),
    "google": ("pageSize pageToken", google),
    "odata": ("", token(lambda rows, end: {"value": rows, "@odata.nextLink": end and f"?$skip={end}"}, "$skip")),
    "hal": (
        "",
        token(
            lambda rows, end: {
                "_embedded": {"r": rows},
                "_links": {"next": {"href": f"/more/rows?n={end}"}} if end else {},
            },
            "n",
        ),
    ),
    "slack": (
        "cursor",
        token(lambda rows, end: {"members": rows, "response_metadata": {"next_cursor": end or ""}}, "cursor"),
    ),
    "kubernetes": (
        "limit continue",
        token(lambda rows, end: {"metadata": {"continue": end}, "items": rows}, "continue"),
    ),
    "relay": (
        "after",
        token(
            lambda rows, end: {"nodes": rows, "pageInfo": {"endCursor": end or "7", "hasNextPage": bool(end)}}, "after"
        ),
    ),
    "cursor in a header": ("cursor", token(lambda rows, end: (rows, {"X-Next-Cursor": end} if end else {}), "cursor")),
    "bare pages": ("page", lambda q: numbered(q)[0]),
    "pages from zero": ("page size", lambda q: numbered(q, 0)[0]),
    "spring": (
        "page",
        lambda q: {
            "content": numbered(q, 0)[0],
            "number": int(q.get("page", 0)),
            "totalPages": 3,
            "last": not numbered(q, 0)[1],
        },
    ),
    "last page again": ("page", lambda q: numbered({"page": min(int(q.get("page", 1)), 3)})[0]),
    "404 past the end": ("page", lambda q: numbered(q)[0] or JSONResponse({}, 404)),
    "wrapped": ("pageNum", lambda q: {"code": 0, "data": {"total": 7, "list": numbered(q, 1, "pageNum")[0]}}),
    "offset with a capped limit": ("offset limit", lambda q: {"rows": at(q.get("offset"))[0], "total": 7}),
    "jira": ("startAt maxResults", lambda q: {"startAt": 0, "total": 7, "issues": at(q.get("startAt"))[0]}),
    "a row comes again": ("", token(lambda rows, end: {"items": rows, "next": end and f"?n={int(end) - 1}"}, "n")),
    "one page": ("", lambda q: {"items": ROWS, "total": 1999}),
}
BROKEN = {
    "repeats a cursor": ("cursor", lambda q: {"items": at(q.get("cursor"))[0], "next_cursor": "3"}),
    "same page twice": ("page", lambda q: ROWS[:3]),
    "another host": (
        "",
        lambda q: {"items": ROWS, "next": q["origin"].replace("127.0.0.1", "localhost") + "/rows?n=1"},
    ),
    "operation with a policy": ("", lambda q: {"items": ROWS, "next": "/secrets?n=1"}),
    "goes on, with no known way": ("", lambda q: {"items": ROWS[:3], "has_more": True}),
    "may go on, with no known way": ("cursor", lambda q: {"items": ROWS[:3], "resume_key": "3"}),
    "counts 9 items, but gave 7": ("offset", lambda q: {"items": at(q.get("offset"))[0], "total_count": 9}),
    "answered 500": ("page", lambda q: JSONResponse({}, 500) if q.get("page") == "2" else django(q)),
    "no single list": ("", lambda q: {"cats": ROWS, "dogs": ROWS}),
}
# These test only the walk, so they run without a gateway.
ODD_WHOLE = {
    "messages": (
        "pageToken",
        token(lambda rows, end: {"messages": rows, "pins": [], "nextPageToken": end}, "pageToken"),
    ),
    "columns": ("page", lambda q: {"columns": numbered(q)[0], "links": [{"rel": "self", "href": "/rows"}]}),
    "beside another list": ("page", lambda q: {"notices": ["Hello"], "data": {"orders": numbered(q)[0]}}),
    "after an id": ("after limit", lambda q: at(q.get("after"))[0]),
    "since an id": ("since_id", lambda q: {"orders": at(q.get("since_id"))[0]}),
    "inner paging": (
        "page",
        lambda q: {"tags": {"more": False}, "items": numbered(q)[0], "more": bool(numbered(q)[1])},
    ),
    "not truncated": (
        "",
        token(lambda rows, end: {"truncated": False, "items": rows, "next": end and f"?n={end}"}, "n"),
    ),
    "a field that changes": ("page", lambda q: [row | {"url": str(q)} for row in numbered(q)[0]]),
    "a total of this page": ("offset", lambda q: {"items": (rows := at(q.get("offset"))[0]), "total_count": len(rows)}),
    "a total that is capped": ("offset", lambda q: {"items": at(q.get("offset"))[0], "total_count": 6}),
    "a true total, and no paging": ("page", lambda q: {"items": ROWS, "total_count": 7}),
    "400 past the total": (
        "offset",
        lambda q: JSONResponse({}, 400) if "offset" in q else {"items": ROWS, "total_count": 7},
    ),
}
ODD_BROKEN = {
    "ratelimited": second_is({"ok": False, "error": "ratelimited"}),
    "繁忙": second_is({"code": 50001, "msg": "繁忙", "data": None}),
    "reports a failure": ("page", lambda q: {"success": False, "data": []}),
    "an empty reply": second_is(Response()),
    "several lists": ("page", lambda q: {"orders": numbered(q)[0], "tips": [] if numbered(q)[0] else [{"id": 0}]}),
    "could not be read": (
        "page",
        lambda q: JSONResponse({}, 404) if q.get("page") == "2" else {"data": numbered(q)[0], "total_pages": 4},
    ),
    "given before": ("after", lambda q: [row for row in ROWS[:3:-1] if row["id"] > int(q.get("after", 0))]),
    "the same page": ("offset", lambda q: {"items": [{"amount": 1}, {"amount": 2}], "total_count": 4}),
}


class Lists:
    def __init__(self, arguments, answer):
        self.requests, self._answer = [], answer
        whole = {"page", "pageNum", "offset", "startAt", "limit", "size"}
        parameters = [
            {"name": name, "in": "query", "schema": {"type": "integer" if name in whole else "string"}}
            for name in arguments.split()
        ]
        paths = {"/rows": {"get": {"operationId": "rows", "parameters": parameters}}, "/secrets": {"get": {}}}
        document = {"openapi": "3.1.0", "info": {"title": "Lists", "version": "1"}, "paths": paths}
        self.app = Starlette(routes=[Route("/openapi.json", JSONResponse(document)), Route("/{path:path}", self._rows)])

    async def _rows(self, request):
        self.requests.append(request)
        reply = self._answer({**request.query_params, "origin": str(request.base_url).rstrip("/")})
        if isinstance(reply, Response):
            return reply
        return JSONResponse(reply[0], headers=reply[1]) if isinstance(reply, tuple) else JSONResponse(reply)


async def read_all(world, run_code, lists, **service):
    async with (
        serving(lists.app, lifespan="off") as url,
        world.running(service={"openapi": url + "/openapi.json", **service}) as client,
    ):
        return await run_code(client, "[row['id'] for row in all_items('rows')]")


@pytest.mark.parametrize("style", WHOLE)
async def test_every_item_comes_once(world, run_code, style):
    lists = Lists(*WHOLE[style])
    ran = await read_all(world, run_code, lists)
    assert (ran.get("error"), ran["body"]) == (None, IDS) and "warnings" not in ran
    assert len({request.headers["x-agent-context"] for request in lists.requests}) == len(lists.requests) <= 5


@pytest.mark.parametrize("cause", BROKEN)
async def test_a_part_is_never_given_as_the_whole(world, run_code, cause):
    lists = Lists(*BROKEN[cause])
    ran = await read_all(world, run_code, lists)
    assert cause in ran["error"] and ran["body"] is None
    assert {(it.url.hostname, it.url.path) for it in lists.requests} == {("127.0.0.1", "/rows")}


async def walk(names, answer):
    controls = find_controls({"properties": {name: {} for name in names.split()}}, Paging())

    async def fetch(arguments, link):
        query = dict(parse_qsl(link.partition("?")[2])) if link else {key: str(it) for key, it in arguments.items()}
        body, status = answer(query | {"origin": ""}), 200
        if isinstance(body, Response):
            body, status = json.loads(body.body or "null"), body.status_code
        if status != 200:
            return Result("failed", status, body)
        return Result("done", status, body, page=find_page(Reply(arguments, {}, body, bool(link)), controls, Paging()))

    return [row.get("id") async for page in pages(fetch, {}) for row in page]


@pytest.mark.parametrize("style", ODD_WHOLE)
async def test_odd_lists_are_read_whole(style):
    assert await walk(*ODD_WHOLE[style]) == IDS


@pytest.mark.parametrize("cause", ODD_BROKEN)
async def test_odd_lists_that_cannot_be_read_whole_say_why(cause):
    with pytest.raises(Incomplete, match=cause):
        await walk(*ODD_BROKEN[cause])


@pytest.mark.parametrize(
    ("fields", "headers", "more"),
    [
        ({"total_pages": 3}, {}, True),
        ({"total_rows": 9}, {}, True),
        ({"total_rows": 7}, {}, False),
        ({"total": 9, "page": 1}, {}, True),
        ({}, {"content-range": "0-6/9"}, True),
        ({}, {"x-wp-total": "9"}, True),
        ({"cursor": "abc"}, {}, None),
        ({"next_cursor": [7, "x"]}, {}, None),
        ({"LastEvaluatedKey": {"id": {"N": "7"}}}, {}, None),
        ({"pages": 300, "total": 1999, "next": {}}, {"content-range": "bytes 0-99/100"}, False),
    ],
)
def test_a_reply_can_show_that_there_is_more_where_the_document_does_not(fields, headers, more):
    assert find_page(Reply({}, headers, {"items": ROWS, **fields}), Controls(), Paging()).more is more


async def test_paging_settles_what_is_not_recognised(world, run_code):
    lists = Lists("here", token(lambda rows, end: {"a": {"cats": rows, "dogs": [{}], "go": end}}, "here"))
    tools = {"rows": {"paging": {"items": "a.cats", "next": "a.go", "cursor": "here"}}}
    assert (await read_all(world, run_code, lists, tools=tools))["body"] == IDS


async def test_a_named_argument_replaces_links_to_another_address(world, run_code):
    lists = Lists("page", lambda q: django({**q, "origin": "https://public.example"}))
    assert (await read_all(world, run_code, lists, paging={"page": "page"}))["body"] == IDS


async def test_a_link_keeps_bound_arguments_and_the_key_and_outlives_fields(world, run_code):
    lists = Lists(
        "owner", token(lambda rows, end: {"items": rows, "next": end and f"?n={end}&owner=b&key=a-long-key"}, "n")
    )
    auth, tools = {"api_key": {"value": "a-long-key", "query": "key"}}, {"rows": {"fields": ["items.id"]}}
    assert (await read_all(world, run_code, lists, bind={"owner": {"value": "a"}}, auth=auth, tools=tools))[
        "body"
    ] == IDS
    assert [it.url.query for it in lists.requests] == [f"{n}owner=a&key=a-long-key" for n in ("", "n=3&", "n=6&")]


@pytest.mark.parametrize(
    ("style", "arguments", "paging", "told"),
    [
        ("django", {}, {}, "This is one page, with 3 of 7 items. The list goes on."),
        ("django", {"page": 3}, {}, None),
        ("django", {}, False, None),
        ("bare pages", {}, {}, "This is one page, with 3 items. The list may go on."),
        ("one page", {}, {}, None),
    ],
)
async def test_a_plain_call_says_when_there_is_more(world, style, arguments, paging, told):
    async with serving(Lists(*WHOLE[style]).app, lifespan="off") as url:
        client = await world.start(service={"openapi": url + "/openapi.json", "paging": paging})
        world.model.add(call("rows", arguments), "Seen")
        await client.chat("List")
        direct = (await client.tool("rows", **arguments)).json()
        assert world.told_model()[0].get("warnings") == direct.get("warnings") == (told and [told])


async def test_a_script_that_reads_one_page_is_warned_too(world, run_code):
    async with serving(Lists(*WHOLE["django"]).app, lifespan="off") as url:
        ran = await run_code(await world.start(service={"openapi": url + "/openapi.json"}), "len(rows()['results'])")
    assert ran["warnings"] == ["rows: This is one page, with 3 of 7 items. The list goes on."]
