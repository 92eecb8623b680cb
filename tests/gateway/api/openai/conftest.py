import contextlib
import re

import openai
import pytest


class Window:
    """One chat of a UI: it keeps the history and sends it whole, through the `openai` package."""

    def __init__(self, client, stream=False, **options):
        self.client, self.stream, self.options = client, stream, options
        self.messages = []

    async def send(self, messages):
        reply = await self.client.chat.completions.create(
            model="default", messages=messages, stream=self.stream, **self.options
        )
        if self.stream:
            return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
        return reply.choices[0].message.content

    async def say(self, text):
        self.messages.append({"role": "user", "content": text})
        reply = await self.send(self.messages)
        self.messages.append({"role": "assistant", "content": reply})
        return reply

    async def regenerate(self):
        self.messages.pop()
        return await self.say(self.messages.pop()["content"])

    @property
    def approval(self):
        return re.search(r"`(approve \w+)`", self.messages[-1]["content"])[1]


@pytest.fixture
async def window():
    async with contextlib.AsyncExitStack() as stack:

        def open_window(gateway, key="any", **options):
            http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
            client = openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=key, http_client=http)
            stack.push_async_callback(client.close)
            return Window(client, **options)

        yield open_window
