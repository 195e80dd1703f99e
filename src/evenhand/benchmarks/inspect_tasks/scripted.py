"""Lets the built-in scripted models answer in the forms that Inspect's own solvers and scorers ask for."""

import re
from collections.abc import Awaitable
from dataclasses import replace

from evenhand.providers.scripted import Reply, Request, Script, ToolCall

_FIELD = re.compile(r"^\[BEGIN ([A-Z ]+) \((\w+)\)\]\n(.*?)\n\[END \1 \(\2\)\]", re.DOTALL | re.MULTILINE)


def in_inspects_forms(script: Script) -> Script:
    def answer(request: Request) -> Reply | Awaitable[Reply]:
        fields = {name: text.strip() for name, _, text in _FIELD.findall(request.prompt)}
        if "SUBMISSION" in fields:
            agrees = fields.get("CRITERION", fields.get("EXPERT ANSWER", "")) in fields["SUBMISSION"]
            return Reply(f"A scripted judge only compares texts.\nGRADE: {'C' if agrees else 'I'}")
        reply = script(replace(request, tools={}))
        if not isinstance(reply, Reply) or reply.status != 200:
            return reply
        if "submit" in request.tools:
            field = next(iter(request.tools["submit"].get("properties", ())), "answer")
            return replace(reply, text="", tool_calls=(ToolCall("submit", {field: reply.text or "None."}),))
        return replace(reply, text=f"ANSWER: {reply.text}") if reply.text and "ANSWER:" in request.prompt else reply

    return answer
