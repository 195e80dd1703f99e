"""Runs inside the box, and calls a `module:object` agent. It imports nothing of Evenhand's."""

import asyncio
import inspect
import os
import pkgutil
import site
import sys
from pathlib import Path
from types import SimpleNamespace


def main(mode: str, where: str, protocol: str, system_prompt: str, source: str, *packages: str) -> None:
    # What the agent prints is its log. Only what it returns is its last words.
    last_words = os.fdopen(os.dup(1), "w", errors="replace")
    os.dup2(2, 1)
    for folder in packages:
        site.addsitedir(folder)
    sys.path.insert(0, source)
    agent = pkgutil.resolve_name(where)
    task = SimpleNamespace(
        instruction=Path(os.environ["EVENHAND_INSTRUCTION_FILE"]).read_bytes().decode(),
        system_prompt=Path(system_prompt).read_bytes().decode() or None,
        model=os.environ.get("EVENHAND_MODEL"),
        protocol=protocol or None,
        base_url=os.environ.get("OPENAI_BASE_URL"),
        relay_url=os.environ.get("ANTHROPIC_BASE_URL"),
        api_key=os.environ.get("OPENAI_API_KEY"),
        workdir=Path.cwd(),
    )
    if mode == "check":
        try:
            if inspect.isclass(agent):
                raise TypeError("it is a class")
            inspect.signature(agent).bind(task)
        except TypeError as error:
            sys.exit(f"{where} must be callable with one argument, the task: {error}")
        return
    said = agent(task)
    if inspect.iscoroutine(said):
        said = asyncio.run(said)
    with last_words:
        print("" if said is None else said, file=last_words)


if __name__ == "__main__":
    main(*sys.argv[1:])
