"""A provider that sends exactly the bytes it is given, and requests in each protocol."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import orjson
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from evenhand.records.provider import Api, Provider
from tests.rig import chat_body, rigged_to

GENERATING = [Api.CHAT, Api.RESPONSES, Api.MESSAGES, Api.GEMINI]
BREAK = object()


def ask(api, stream=False, prompt="hi", **fields):
    """The path and body of a request for the model `m`."""
    if api is Api.GEMINI:
        path = "/v1beta/models/m:" + ("streamGenerateContent?alt=sse" if stream else "generateContent")
        return path, {"contents": [{"role": "user", "parts": [{"text": prompt}]}], **fields}
    fields |= {"stream": True} if stream else {}
    if api is Api.CHAT:
        return "/v1/chat/completions", chat_body(prompt, **fields)
    if api is Api.MESSAGES:
        return "/v1/messages", chat_body(prompt, **{"max_tokens": 4096, **fields})
    return f"/v1/{api}", {"model": "m", "input": prompt, **fields}


def sse(*events):
    return [b"data: %b\n\n" % (event if isinstance(event, bytes) else orjson.dumps(event)) for event in events]


def completion(usage, **message):
    message = {"role": "assistant", "content": "ok", **message}
    return {"model": "m", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}


def chunk(text=None, finish=None, index=0, **fields):
    return {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}], **fields}


@dataclass
class Canned:
    """`reply` is a JSON object, bytes, or a stream: a list of bytes, events to wait for, and BREAK."""

    reply: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    seen: list = field(default_factory=list)

    async def handle(self, request):
        self.seen.append((request.path_qs, request.headers, await request.read()))
        streamed = isinstance(self.reply, list)
        headers = {"Content-Type": "text/event-stream" if streamed else "application/json", **self.headers}
        if not streamed:
            body = self.reply if isinstance(self.reply, bytes) else orjson.dumps(self.reply)
            return web.Response(status=self.status, body=body, headers=headers)
        response = web.StreamResponse(status=self.status, headers=headers)
        await response.prepare(request)
        for part in self.reply:
            if part is BREAK:
                request.transport.close()
            elif isinstance(part, asyncio.Event):
                await part.wait()
            else:
                await response.write(part)
                # Lets the relay read each part alone.
                await asyncio.sleep(0.001)
        return response


@asynccontextmanager
async def canned(reply, status=200, headers=None, *, row=None, **settings):
    """A rig whose provider always gives this reply."""
    provider = Canned(reply, status, headers or {})
    async with RawTestServer(provider.handle) as server:
        urls = dict.fromkeys(Api, str(server.make_url("/v1")))
        async with rigged_to(Provider(name="canned", urls=urls, local=True, **row or {}), **settings) as rig:
            rig.provider = provider
            yield rig
