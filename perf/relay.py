"""CPU a call: the relay, the LiteLLM proxy and a bare aiohttp proxy, in front of one instant provider."""

import asyncio
import json
import statistics

import aiohttp

from perf.harness import less, own_server, peer, server, within
from perf.servers import UNITS

# Request size: how many times less than LiteLLM, and within how many times the bare proxy.
TARGETS = {2: (12, 3), 200: (6, 8)}
# A machine's speed drifts from second to second, so the two close rivals take many short turns.
ROUNDS, TURNS = 3, 5


def measure(folder):
    (folder / "answers.json").write_text("{}")
    with own_server("instant", folder / "answers.json") as provider:
        model = {"model": "openai/gpt-4o-mini", "api_base": provider.url, "api_key": "k"}
        config = {"model_list": [{"model_name": "gpt-4o-mini", "litellm_params": model}]}
        (folder / "litellm.yaml").write_text(json.dumps(config | {"general_settings": {"master_key": "sk-0"}}))
        command = [peer("litellm"), "--config", folder / "litellm.yaml", "--telemetry", "False", "--host", "127.0.0.1"]
        with (
            own_server("relay", provider.url) as ours,
            own_server("bare", provider.url) as bare,
            server(*command, "--port", env={"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}) as litellm,
        ):
            for size, (by, factor) in TARGETS.items():
                for stream in (False, True):
                    calls = 2000 if size < 100 else 600
                    plan = [(ours, calls, UNITS), (bare, calls, 1)] * TURNS + [(litellm, 160, 1)]
                    taken = [(one[0], cpu_ms(*one, size, stream)) for one in plan * ROUNDS]
                    mine, least, theirs = (
                        statistics.median(ms for whose, ms in taken if whose is proxy)
                        for proxy in (ours, bare, litellm)
                    )
                    name = f"CPU a call, {size} kB, {'streamed' if stream else 'plain'}"
                    yield less(name, "ms", mine, "LiteLLM", theirs, by=by)
                    yield within(name, "ms", mine, "bare aiohttp", least, factor=factor)


def cpu_ms(proxy, calls, tokens, size, stream):
    asyncio.run(load(proxy.url, 2 * UNITS, tokens, size, stream))
    before = proxy.cpu()
    asyncio.run(load(proxy.url, calls, tokens, size, stream))
    return 1000 * (proxy.cpu() - before) / calls


async def load(url, calls, tokens, size, stream):
    """A conversation of 1 kB turns, whose last differs in each call."""
    turns = [{"role": ("user", "assistant")[n % 2], "content": "A line of text.\n" * 57} for n in range(size - 1)]
    start = json.dumps({"model": "gpt-4o-mini", "stream": stream, "messages": turns})[:-2]
    numbers = iter(range(calls))

    async def caller(unit):
        headers = {"Authorization": f"Bearer sk-{unit % tokens}", "Content-Type": "application/json"}
        for number in numbers:
            body = f'{start}, {{"role": "user", "content": "{number} {"word " * 190}"}}]}}'
            async with session.post(f"{url}/chat/completions", data=body, headers=headers) as reply:
                text = await reply.read()
                assert reply.status == 200 and text.count(b"word") == 40, text[:500]

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*map(caller, range(UNITS)))
