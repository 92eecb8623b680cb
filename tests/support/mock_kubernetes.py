"""A mock of the Kubernetes API's list and watch of Services, for faults that a real server seldom shows."""

import asyncio
import json

from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

_PAGE = 2


def service(name, namespace, port, path="/openapi.json", annotations=None, **spec):
    """An annotated Service. Unless `spec` says otherwise, it leads to `port` on this machine."""
    annotations = {"toolway.dev/openapi": path, **(annotations or {})}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}], **spec},
    }


class MockKubernetes:
    def __init__(self):
        self.token, self.status = "first", 200
        self.lists, self.watches = [], []
        """The query of each request that was answered."""
        self.open = asyncio.Event()
        self.open.set()
        self._services, self._events, self._streams, self._version = {}, [], [], 1

    def put(self, service, silently=False):
        key = service["metadata"]["namespace"], service["metadata"]["name"]
        kind, self._services[key] = "MODIFIED" if key in self._services else "ADDED", service
        if not silently:
            self.send(key[0], kind, service)

    def delete(self, name, namespace, silently=False):
        service = self._services.pop((namespace, name))
        if not silently:
            self.send(namespace, "DELETED", service)

    def send(self, namespace, kind, content):
        self._version += 1
        metadata = {**content.get("metadata", {}), "resourceVersion": str(self._version)}
        line = json.dumps({"type": kind, "object": {**content, "metadata": metadata}}) + "\n"
        self._events.append((self._version, namespace, line))
        for watched, queue in self._streams:
            if watched == namespace:
                queue.put_nowait(line)
        return str(self._version)

    def drop_watches(self, last_words=""):
        for _, queue in self._streams:
            queue.put_nowait(last_words)
            queue.put_nowait(None)
        self._streams = []

    async def __call__(self, scope, receive, send):
        await self.open.wait()
        await self._answer(Request(scope))(scope, receive, send)

    def _answer(self, request):
        status = self.status if request.headers.get("authorization") == f"Bearer {self.token}" else 401
        if status != 200:
            return JSONResponse({"kind": "Status", "code": status}, status)
        namespace, query = request.url.path.split("/")[4], dict(request.query_params)
        if query.get("watch"):
            self.watches.append(query)
            self._streams.append((namespace, queue := asyncio.Queue()))
            for version, where, line in self._events:
                if where == namespace and version > int(query["resourceVersion"]):
                    queue.put_nowait(line)
            return StreamingResponse(_lines(queue))
        self.lists.append(query)
        items = [service for (where, _), service in sorted(self._services.items()) if where == namespace]
        start = int(query.get("continue") or 0)
        more = {"continue": str(start + _PAGE)} if start + _PAGE < len(items) else {}
        metadata = {"resourceVersion": str(self._version), **more}
        return JSONResponse({"metadata": metadata, "items": items[start : start + _PAGE]})


async def _lines(queue):
    while (line := await queue.get()) is not None:
        yield line
