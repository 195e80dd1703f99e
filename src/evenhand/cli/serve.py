"""`evenhand serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli.options import Texts, option


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8420,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token in $EVENHAND_TOKEN.")
    ] = "127.0.0.1",
    allow_host: Annotated[Texts, option("NAME", "A name that browsers reach it by. Needs the token too.")] = None,
    runs: Annotated[str, typer.Option(metavar="DIR", help="Where new runs go, and where to look for more.")] = "runs",
    jobs: Annotated[int, typer.Option(min=0, max=64, metavar="N", help="Jobs at a time. 0 holds the queue.")] = 1,
    pause_jobs: Annotated[
        bool, typer.Option("--pause-jobs", help="Jobs stop with the server, and resume with the next. For a container.")
    ] = False,
) -> None:
    """Open the web app: build a run, watch it, read it, compare it."""
    from evenhand.store.home import home
    from evenhand.store.jobs import Jobs
    from evenhand.web import app
    from evenhand.web.guard import TOKEN_VARIABLE, Door
    from evenhand.web.library import Library
    from evenhand.web.site import Site

    # Taken out, so that no job inherits it.
    door = Door(host, allow_host or (), os.environ.pop(TOKEN_VARIABLE, "").strip() or None)
    address = f"[{host}]" if ":" in host else host

    def announce(port: int) -> None:
        after = "Jobs that are running " + ("wait for its next start." if pause_jobs else "go on.")
        print(f"Evenhand is at http://{address}:{port}\nCtrl-C stops the server. {after}", flush=True)

    app.serve(Site(door, Library(Path(runs)), Jobs(home()), jobs, pause_jobs), port, announce)
