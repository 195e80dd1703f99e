"""Build the FastAPI app and serve it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.staticfiles import StaticFiles

from evenhand.records.errors import EvenhandError, InputError
from evenhand.records.text import printable
from evenhand.web import analysis_pages, api, pages
from evenhand.web.dispatcher import Dispatcher
from evenhand.web.errors import Refusal, refusal, status_of
from evenhand.web.render import page
from evenhand.web.security import SecurityMiddleware
from evenhand.web.site import Site


def make_app(site: Site) -> FastAPI:
    """Build the app. While it is served, it also starts the queue's jobs."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(site.library.newest)
        dispatcher, closing = Dispatcher(site.jobs, site.slots), asyncio.Event()
        dispatching = asyncio.create_task(dispatcher.serve(closing))
        yield
        closing.set()
        await dispatching
        if site.pauses_jobs:
            await asyncio.to_thread(dispatcher.pause, app.state.at_once)

    # The usual pages for reading an OpenAPI document load their scripts from another site.
    app = FastAPI(title="Evenhand", version=version("evenhand"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.site, app.state.closing, app.state.at_once = site, lambda: False, lambda: False
    app.include_router(api.router)
    for part in (pages, analysis_pages):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in (EvenhandError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(SecurityMiddleware, auth=site.auth)
    return app


class _Server(uvicorn.Server):
    at_once = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # On a second Ctrl-C, uvicorn would skip the app's shutdown, which pauses the jobs.
        if self.should_exit:
            self.at_once = True
        else:
            super().handle_exit(sig, frame)


def serve(site: Site, port: int, announce: Callable[[int], object]) -> None:
    """Serve until Ctrl-C. `announce` is called with the port once it listens."""
    site.jobs.active()
    host, app = site.auth.host, make_app(site)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from error
    # Without this, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    settings = uvicorn.Config(app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=3)
    server = _Server(settings)
    app.state.closing, app.state.at_once = lambda: server.should_exit, lambda: server.at_once
    with listener, suppress(KeyboardInterrupt):
        announce(listener.getsockname()[1])
        server.run([listener])


def _refuse(request: Request, error: Exception) -> Response:
    """Answer an error with a page for a browser, and with JSON for a program."""
    headers = None
    if isinstance(error, EvenhandError):
        status, why = status_of(error), refusal(error)
    elif isinstance(error, RequestValidationError):
        # Never with the input, which may be a key.
        first = error.errors()[0]
        place = printable(".".join(map(str, first["loc"][1:] or first["loc"])))[:100]
        wrong = InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}.")
        wrong.option = place
        status, why = 422, refusal(wrong)
    else:
        assert isinstance(error, HTTPException)
        status, why, headers = error.status_code, Refusal(detail=error.detail), error.headers
    if "text/html" in request.headers.get("accept", ""):
        return page(request, "refused.html", status, why=why, code=status)
    return JSONResponse(why.model_dump(mode="json"), status, headers)
