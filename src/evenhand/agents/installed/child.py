"""Runs inside the box, and calls a `module:object` agent. It imports nothing of Evenhand's."""

import asyncio
import inspect
import json
import os
import pkgutil
import site
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener


class Conversation:
    """The agent's side of a conversational benchmark. The harness holds the state and the record."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self.over = False
        self.tools: list[dict[str, Any]] = []

    def begin(self) -> str:
        """The user's first message. It fills `tools`."""
        reply = self._send(None)
        self.tools = reply["tools"]
        return str(reply["user"])

    def say(self, text: str) -> str:
        return str(self._send({"say": text})["user"])

    def call(self, tool: str, arguments: dict[str, Any] | None = None) -> str:
        return str(self._send({"tool": tool, "arguments": {} if arguments is None else arguments})["result"])

    def _send(self, move: dict[str, Any] | None) -> Any:
        body = json.dumps(move).encode() if move else None
        request = Request(self._url, body, {"Authorization": f"Bearer {self._token}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        self.over = reply["over"]
        return reply


def main(mode: str, where: str, protocol: str, system_prompt: str, source: str, *packages: str) -> None:
    # What the agent prints is its log. Only what it returns is its last words.
    last_words = os.fdopen(os.dup(1), "w", errors="replace")
    os.dup2(2, 1)
    for folder in packages:
        site.addsitedir(folder)
    sys.path.insert(0, source)
    agent = pkgutil.resolve_name(where)
    url = os.environ.get("EVENHAND_CONVERSATION_URL")
    task = SimpleNamespace(
        instruction=Path(os.environ["EVENHAND_INSTRUCTION_FILE"]).read_bytes().decode(),
        system_prompt=Path(system_prompt).read_bytes().decode() or None,
        model=os.environ.get("EVENHAND_MODEL"),
        protocol=protocol or None,
        base_url=os.environ.get("OPENAI_BASE_URL"),
        relay_url=os.environ.get("ANTHROPIC_BASE_URL"),
        api_key=os.environ.get("OPENAI_API_KEY"),
        workdir=Path.cwd(),
        conversation=Conversation(url, os.environ["OPENAI_API_KEY"]) if url else None,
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
