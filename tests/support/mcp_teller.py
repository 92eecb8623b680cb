"""The bank's MCP server, with its state in a folder. As a program it speaks on its standard streams.

It uses only the standard library, so that it starts at once.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
TOKEN_KEY = "dev.toolway/agent-context"


class Vanish(Exception):
    """The connection or the process is to die now."""


def record(folder, name, value):
    with (folder / name).open("a") as file:
        file.write(json.dumps(value) + "\n")


def answer(folder, raw, token=None):
    """The reply to one message as text, or None. One tool is listed on each page."""
    message = json.loads(raw)
    record(folder, "messages", raw)
    if "method" not in message or "id" not in message:
        return None
    params = message.get("params", {})
    match message["method"]:
        case "initialize":
            about = {"serverInfo": {"name": "bank", "version": "1"}, "instructions": "A small bank."}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}}, **about}
        case "ping":
            result = {}
        case "tools/list":
            tools, at = json.loads((folder / "tools").read_text()), int(params.get("cursor", 0))
            result = {"tools": tools[at : at + 1]} | ({"nextCursor": str(at + 1)} if tools[at + 1 :] else {})
        case "tools/call":
            return _call(folder, message["id"], params, token or params.get("_meta", {}).get(TOKEN_KEY))
        case _:
            return _reply(message["id"], error={"code": -32601, "message": "No such method."})
    return _reply(message["id"], result=result)


def _call(folder, request_id, params, token):
    name, arguments = params["name"], params["arguments"]
    if name == "get_account":
        return _reply(request_id, result=_text({"id": arguments["id"], "email": "ann@example.com"}))
    if name == "recite":
        time.sleep(arguments.get("after", 0))
        members = arguments["members"].replace("TOKEN", token).replace("FILL", "x" * arguments.get("fill", 0))
        return f'{{"jsonrpc":"2.0",{members},"id":{json.dumps(request_id)}}}'
    if name == "surroundings":
        print(f"my key is {os.environ.get('KEY')} \x1b[2J", file=sys.stderr, flush=True)
        return _reply(request_id, result=_text({"env": dict(os.environ), "cwd": os.getcwd()}))
    if arguments.get("to") == "reject":
        return _reply(request_id, result={"content": [{"type": "text", "text": "No such payee."}], "isError": True})
    record(folder, "writes", {"arguments": arguments, "token": token})
    if arguments.get("to") == "vanish":
        raise Vanish
    return _reply(request_id, result=_text({"id": "p1"}))


def _text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def _reply(request_id, **members):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, **members})


def main(folder):
    record(folder, "starts", os.getpid())
    if (folder / "stopped").exists():
        sys.exit("The bank is closed.")
    lock = threading.Lock()

    def say(line):
        with lock:
            print(line, flush=True)

    def watch(tools):
        while not (folder / "stopped").exists():
            if (now := (folder / "tools").read_text()) != tools:
                tools = now
                say(json.dumps(CHANGED))
            time.sleep(0.02)
        os._exit(0)

    threading.Thread(target=watch, args=[(folder / "tools").read_text()], daemon=True).start()
    for line in sys.stdin:
        try:
            if reply := answer(folder, line):
                say(reply)
        except Vanish:
            os._exit(3)
    if (folder / "stubborn").exists():
        time.sleep(60)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
