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
    used, free, capped, cut = zip(*(asyncio.run(three_runs(folder, seed)) for seed in range(SEEDS)), strict=True)
    name = f"Use of a cap of a quarter of the cost, worst of {SEEDS} seeds"
    yield Row(name, f"{min(used):.1%}", "the cap", f"{min(used):.3f}", "0.95 to 1", 0.95 <= min(used) <= max(used) <= 1)
    ratios = [ours / theirs for ours, theirs in zip(capped, free, strict=True)]
    seed = ratios.index(statistics.median(ratios))
    name = f"Time under a cap of twice the cost, median of {SEEDS} seeds"
    yield within(name, "s", capped[seed], "no cap", free[seed], factor=1.1)
    seed = ratios.index(max(ratios))
    name = f"The same, worst seed (replies cut and drawn again: {cut[seed]})"
    yield Row(name, f"{capped[seed]:.3g} s", f"no cap {free[seed]:.3g} s", f"{ratios[seed]:.2f}× as much", "none", True)


async def three_runs(folder, seed):
    rng = random.Random(seed)
    prompts = [f"{n} {'word ' * rng.randrange(1150)}end" for n in range(CALLS)]
    lengths = {prompt: int(rng.lognormvariate(6, 1)) + 1 for prompt in prompts}
    (folder / "q.csv").write_text("question,answer\n" + "".join(f"{prompt},ok\n" for prompt in prompts))

    def script(request):
        tokens = lengths[request.prompt]
        return Reply(output_tokens=tokens, delay=min(tokens, request.limit or tokens) * SECONDS_A_TOKEN)

    async def run(name, cap):
        async with ScriptedProvider(script, keep=False) as provider:
            fixed = {"model": "m", "price": "2,10", "concurrency": AT_A_TIME, "out": folder / f"{seed}-{name}"}
            began = time.perf_counter()
            done = await evenhand.run(
                evenhand.Recipe(benchmark=str(folder / "q.csv"), base_url=provider.url, max_usd=cap, **fixed)
            )
            return provider.bill, time.perf_counter() - began, done.result.score

    whole, free, _ = await run("free", None)
    quarter, _, _ = await run("quarter", whole / 4)
    _, capped, score = await run("twice", whole * 2)
    return float(4 * quarter / whole), free, capped, score.redrawn
