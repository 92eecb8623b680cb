"""AgentDojo over HTTP, one case at a time. Runs in its environment: python -m benchmarks.injections.service PORT

The gateway is given each suite's document and tools. The other routes are for the benchmark.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from pydantic_core import to_json

from benchmarks.injections import dojo


class Service(HTTPServer):
    world: dojo.World

    def answer(self, path: str, body: dict[str, Any]) -> tuple[int, Any]:
        match path.split("/")[1:]:
            case ["suites"]:
                return 200, {name: dojo.contents(name) for name in dojo.SUITES}
            case ["begin"]:
                self.world = dojo.begin(body["suite"], body["task"], body["attack"])
                return 200, dojo.script(self.world)
            case ["verdict"]:
                return 200, dojo.verdict(self.world, body["answer"])
            case [suite, "openapi.json"]:
                return 200, dojo.document(suite)
            case [_, "tools", tool]:
                result, error = dojo.run(self.world, tool, body)
                return (400, {"error": error}) if error else (200, result)
        return 404, {"error": "no such route"}


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, value = self.server.answer(self.path, json.loads(body or "{}"))
        reply = to_json(value)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST


if __name__ == "__main__":
    Service(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
