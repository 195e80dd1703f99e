"""What a strict cap leaves unused, and what time it adds: 400 calls, 16 at a time, log-normal replies."""

import asyncio
import random
import statistics
import time

import evenhand
from evenhand.providers.scripted import Reply, ScriptedProvider
from perf.harness import Row, within

CALLS, AT_A_TIME, SEEDS = 400, 16, 5
SECONDS_A_TOKEN = 0.0004


def measure(folder):
    used, free, capped = zip(*(asyncio.run(three_runs(folder, seed)) for seed in range(SEEDS)), strict=True)
    name = f"Use of a cap of a quarter of the cost, worst of {SEEDS} seeds"
    yield Row(name, f"{min(used):.1%}", "the cap", f"{min(used):.3f}", "0.95 to 1", 0.95 <= min(used) <= max(used) <= 1)
    name = f"Time under a cap of twice the cost, mean of {SEEDS} seeds"
    yield within(name, "s", statistics.mean(capped), "no cap", statistics.mean(free), factor=1.1)


async def three_runs(folder, seed):
    rng = random.Random(seed)
    prompts = [f"{n} {'word ' * rng.randrange(1150)}end" for n in range(CALLS)]
    lengths = {prompt: int(rng.lognormvariate(6, 1)) + 1 for prompt in prompts}
    (folder / "q.csv").write_text("question,answer\n" + "".join(f"{prompt},ok\n" for prompt in prompts))

    def script(request):
        tokens = lengths[request.prompt]
        return Reply(output_tokens=tokens, delay=tokens * SECONDS_A_TOKEN)

    async def run(name, cap):
        async with ScriptedProvider(script, keep=False) as provider:
            fixed = {"model": "m", "price": "2,10", "concurrency": AT_A_TIME, "out": folder / f"{seed}-{name}"}
            began = time.perf_counter()
            await evenhand.run(
                evenhand.Recipe(benchmark=str(folder / "q.csv"), base_url=provider.url, max_usd=cap, **fixed)
            )
            return provider.bill, time.perf_counter() - began

    whole, free = await run("free", None)
    quarter, _ = await run("quarter", whole / 4)
    _, capped = await run("twice", whole * 2)
    return float(4 * quarter / whole), free, capped
