"""A small agent: it asks the model, runs the shell commands that it gets back, and ends when it gets none.

It starts in the sandbox's work folder. Its model calls go to Evenhand's relay, which meters them and limits its turns.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen

SYSTEM = "Do the task with the bash tool, and check your work. When you have finished, reply without a tool call."
SECONDS, MOST_OUTPUT = 120, 10_000
BASH = {
    "name": "bash",
    "description": "Run a shell command in the work folder.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def ask(messages):
    tools = [{"type": "function", "function": BASH}]
    request = Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": os.environ["EVENHAND_MODEL"], "messages": messages, "tools": tools}).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    with urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]


def bash(arguments):
    # A file and not a pipe, which a server started with & would hold open.
    with tempfile.TemporaryFile() as output:
        try:
            command = ["bash", "-c", json.loads(arguments)["command"]]
            ran = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=SECONDS)
        except (ValueError, KeyError, TypeError, subprocess.TimeoutExpired) as error:
            return f"{type(error).__name__}: {error}"
        output.seek(0)
        return f"{output.read(MOST_OUTPUT).decode(errors='replace')}\n[exit status {ran.returncode}]"


def main():
    instruction, system = (Path(name).read_text(encoding="utf-8") for name in sys.argv[1:])
    messages = [{"role": "system", "content": system or SYSTEM}, {"role": "user", "content": instruction}]
    while (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": bash(call["function"]["arguments"])}
            )
    print(message.get("content") or "")


if __name__ == "__main__":
    main()
