"""Runs whose misses have known reasons."""

import evenhand
from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.runs import asked, recipe, right

REPLIES = {
    "cut_off": lambda n: Reply(text=f"Let me think. It may be {n}, or else", finish="length"),
    "refused": lambda n: Reply(refusal="No.") if n % 2 else Reply(text="I'm sorry, but I can't help with that."),
    "no_answer": lambda n: Reply(text="" if n % 2 else "Several things come to mind."),
    "wrong_answer": lambda n: Reply(text=f"The Answer is {n + 1000}."),
}
PLANTED = {"cut_off": range(5), "refused": range(5, 9), "no_answer": range(9, 12), "wrong_answer": range(12, 14)}
ROWS = 20


def flawed(request):
    """The model `good` is always right."""
    n = asked(request)
    reason = next((reason for reason, rows in PLANTED.items() if n in rows), None)
    return REPLIES[reason](n) if reason and request.model != "good" else right(request)


def tagged_table(folder, rows=ROWS):
    lines = (f"{n},Say {n} now,{n},{'odd' if n % 2 else 'even'}\n" for n in range(rows))
    (folder / "tagged.csv").write_text("id,question,answer,Parity\n" + "".join(lines))
    return str(folder / "tagged.csv")


async def run(folder, name, script=flawed, **more):
    async with ScriptedProvider(script) as provider:
        options = {"benchmark": tagged_table(folder), "out": folder / name, "model": name} | more
        return await evenhand.run(recipe(folder, provider, **options))


async def experiment(folder, out="both"):
    async with ScriptedProvider(flawed) as provider:
        shared = {"benchmark": tagged_table(folder), "out": folder / out}
        arms = {name: recipe(folder, provider, model=name, **shared) for name in ("good", "bad")}
        return await evenhand.experiment(evenhand.Experiment(arms=arms))


def units_by_reason(found):
    return {group.reason: list(group.units) for group in found.reasons}


EXPECTED = {reason: [f"{n}#0" for n in rows] for reason, rows in PLANTED.items()}
