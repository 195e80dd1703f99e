"""`evenhand serve`."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from evenhand.cli.options import Texts, option


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8420,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[Texts, option("NAME", "A name that browsers reach it by.")] = None,
    runs: Annotated[str, typer.Option(metavar="DIR", help="Where new runs go, and where to look for more.")] = "runs",
    jobs: Annotated[int, typer.Option(min=0, max=64, metavar="N", help="Jobs at a time. 0 holds the queue.")] = 1,
    pause_jobs: Annotated[
        bool, typer.Option("--pause-jobs", help="Jobs stop with the server, and resume with the next. For a container.")
    ] = False,
) -> None:
    """Open the web app: build a run, watch it, read it, compare it.

    It prints a link that signs in. The token is $EVENHAND_TOKEN, or else one that it makes and keeps.
    """
    from evenhand.store.home import home
    from evenhand.store.jobs import Jobs
    from evenhand.web import app, tokens
    from evenhand.web.library import Library
    from evenhand.web.security import LINK_SECONDS, Auth
    from evenhand.web.site import Site

    # Taken out, so that no job inherits it.
    given, path, queue = os.environ.pop(tokens.VARIABLE, "").strip(), home() / "token", Jobs(home())
    auth = Auth(given or tokens.kept_token(path), queue, host, allow_host or ())
    address = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)

    def announce(port: int) -> None:
        # Others may read a log, so the token goes only to a terminal.
        brief = bool(given) or not sys.stdout.isatty()
        code = auth.link_code(int(time.time()) + LINK_SECONDS) if brief else auth.token
        lasts, where = f" for {LINK_SECONDS // 60} minutes" if brief else "", f"${tokens.VARIABLE}" if given else path
        print(f"Evenhand is at http://{address}:{port}/?token={quote(code, safe='')}")
        print(f"That link signs in{lasts}. The sign-in page takes the token, which is in {where}")
        after = "wait for its next start." if pause_jobs else "continue."
        print(f"Ctrl-C stops the server. Jobs that are running {after}", flush=True)

    app.serve(Site(auth, Library(Path(runs)), queue, jobs, pause_jobs), port, announce)
