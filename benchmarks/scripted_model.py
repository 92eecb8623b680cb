"""A scripted Chat Completions server for benchmarks: python -m benchmarks.scripted_model PORT CHUNKS LEAST MOST

It answers in CHUNKS pieces, LEAST to MOST seconds apart. To a message that starts with "look", it first calls a tool.
"""

import asyncio
import json
import random
import sys
import time

from aiohttp import web


def answer(chunks: int) -> str:
    return "".join(f"{number:03} " for number in range(chunks))


def _event(delta: dict[str, object], reason: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    head = {"id": "c", "object": "chat.completion.chunk", "created": int(time.time()), "model": "scripted"}
    return f"data: {json.dumps({**head, 'choices': [choice], **more})}\n\n".encode()


def events(chunks: int, calls: bool, tokens: int) -> list[bytes]:
    """The pieces of a call or of the answer, and then the turn's end."""
    if calls:
        parts = [{"name": "get_order"}, *({"arguments": part} for part in ('{"order', '_id": ', "42}"))]
        deltas: list[dict[str, object]] = [{"tool_calls": [{"index": 0, "function": part}]} for part in parts]
    else:
        deltas = [{"content": f"{number:03} "} for number in range(chunks)]
    usage = {"prompt_tokens": tokens, "completion_tokens": len(deltas), "total_tokens": tokens + len(deltas)}
    return [*map(_event, deltas), _event({}, "tool_calls" if calls else "stop", usage=usage) + b"data: [DONE]\n\n"]


def main(port: int, chunks: int, least: float, most: float) -> None:
    pauses = random.Random(1)

    async def complete(request: web.Request) -> web.StreamResponse:
        last = (await request.json())["messages"][-1]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        calls = last["role"] == "user" and last["content"].rpartition("\n")[2].startswith("look")
        *pieces, end = events(chunks, calls, (request.content_length or 0) // 3)
        for piece in pieces:
            await asyncio.sleep(pauses.uniform(least, most))
            await response.write(piece)
        await response.write(end)
        return response

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, backlog=4096, shutdown_timeout=0.1)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
