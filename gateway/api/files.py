"""Uploading, downloading and deleting a user's files."""

import re
from urllib.parse import quote

from starlette.responses import Response

from gateway.api import views
from gateway.api.http import RequestContext, Route, download_response, json_response
from gateway.api.multipart import Upload
from gateway.domain.errors import not_found
from gateway.domain.files import File

# A page could load these as its own script or style, whatever the disposition.
_ACTIVE = re.compile(r"script|css|html|wasm")


async def upload(context: RequestContext) -> Response:
    gateway, caller = context.gateway, context.caller()
    await gateway.pipeline.rates.spend(gateway.settings.limits, caller)
    sent = Upload(context.http, gateway.settings.limits.file_size)
    await sent.begin()
    file = await gateway.files.save(caller, sent.name, sent.content_type, sent.content())
    return json_response(views.files([file], context.file_link, caller)[0], 201)


async def download(context: RequestContext) -> Response:
    file = await _find(context)
    plain_name = re.sub(r'[^ -~]|["\\%]', "_", file.name)
    headers = {
        "Content-Type": "application/octet-stream" if _ACTIVE.search(file.type) else file.content_type,
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Cache-Control": "private, no-store",
    }
    return await download_response(context.http, context.gateway.files.chunks(file), headers)


async def delete(context: RequestContext) -> Response:
    await context.gateway.files.delete((await _find(context)).id)
    return Response(status_code=204)


async def _find(context: RequestContext) -> File:
    if file := await context.gateway.files.find(context.caller(), context.path("id")):
        return file
    raise not_found("file")


ROUTES = [
    Route("POST", "/v1/files", upload, "chat"),
    Route("GET", "/v1/files/{id}", download, "chat"),
    Route("DELETE", "/v1/files/{id}", delete, "chat"),
]
