"""An agent of your own in a conversation: evenhand run shop:benchmark --agent clerk:act ..."""

import json
from urllib.request import Request, urlopen


def act(task):
    talk = task.conversation
    messages = [{"role": "system", "content": task.instruction}, {"role": "user", "content": talk.begin()}]
    tools = [{"type": "function", "function": tool} for tool in talk.tools]
    headers = {"Authorization": f"Bearer {task.api_key}", "Content-Type": "application/json"}
    while not talk.over:
        body = json.dumps({"model": task.model, "messages": messages, "tools": tools}).encode()
        with urlopen(Request(f"{task.base_url}/chat/completions", body, headers)) as response:
            messages.append(reply := json.load(response)["choices"][0]["message"])
        for made in reply.get("tool_calls") or ():
            result = talk.call(made["function"]["name"], json.loads(made["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
        if not reply.get("tool_calls"):
            messages.append({"role": "user", "content": talk.say(reply["content"] or "")})
