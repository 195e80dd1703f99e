"""The options of repository tasks: where their code is, and how their tests are set up and run."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from evenhand.options.declaration import Need, Option, OptionGroup

_Line = Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*$")]


class RepositoryOptions(OptionGroup):
    heading, form_step = "Repository tasks", "Benchmark"

    repo: Annotated[
        Path | None,
        Option(
            "Git repository",
            "PATH",
            "A git repository that holds each SWE-bench instance's base_commit, in place of the official images.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit"),
            needs=(Need.REPOSITORY,),
        ),
    ] = None
    setup: Annotated[
        _Line | None,
        Option(
            "Set-up line",
            "LINE",
            "A shell line that runs once and installs what the tests need, such as npm ci or pip install pytest.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit", "mine"),
            needs=(Need.REPOSITORY,),
        ),
    ] = None
    test: Annotated[
        _Line | None,
        Option(
            "Test line",
            "LINE",
            "A shell line that runs the test files that are added to it, such as python -m pytest or npx jest.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit", "mine"),
            needs=(Need.REPOSITORY,),
        ),
    ] = None
    image: Annotated[
        Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")] | None,
        Option(
            "Base image",
            "NAME",
            "A Docker image to set the repository up on, in place of this machine's tools.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit", "mine"),
            needs=(Need.REPOSITORY,),
        ),
    ] = None
