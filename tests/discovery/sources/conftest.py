import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, path = self.server.site, self.path.partition("?")[0]
        site.requests.append(SimpleNamespace(path=path, target=self.path, headers=self.headers))
        page = site.pages.get(path, site.otherwise)
        if callable(page):
            page = page(self)
        if page is None:
            return
        status, headers, body = page if isinstance(page, tuple) else (200, {}, page)
        if isinstance(page, int):
            status, body = page, b""
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def make_site():
    """Loopback servers. A page is a body, a status, (status, headers, body), or a function giving one."""
    servers = []

    def make():
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.handle_error = lambda *_: None
        url = f"http://127.0.0.1:{server.server_port}"
        server.site = SimpleNamespace(url=url, pages={}, requests=[], otherwise=404)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        servers.append(server)
        return server.site

    yield make
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    return write


@pytest.fixture
def api():
    """A document with the given title and schemas."""

    def api(title="Shop", **schemas):
        return {"openapi": "3.1.0", "info": {"title": title}, "paths": {}, "components": {"schemas": schemas}}

    return api
