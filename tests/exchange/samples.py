"""Results to import, and a run to export."""

import csv
import json
import uuid
from itertools import count

import evenhand
from evenhand import Recipe
from evenhand.providers.scripted import Reply, ScriptedProvider

_numbers = count()
HOSTILE = [
    '=HYPERLINK("x","y")',
    "'+1",
    "@sum;=2",
    "</title></style><script>document.documentElement.dataset.ran=1</script>",
    "]]> & <b> \x1b[2J \x07 \ufffe",
    "[a](b) ![c](d) `e` **f** | g\n# h",
    "naïve 任务",
]


def imported(folder, text, name="results.csv", **options):
    path = folder / name
    path.write_text(text, encoding="utf-8")
    return evenhand.import_results(path, folder / f"import-{next(_numbers)}", **options)


def by_id(run):
    return {unit.id: unit for unit in run.units()}


async def hostile_run(folder, texts=HOSTILE, **more):
    """Each text is the id of a problem, and the wrong answer to it. The last two problems pass, and are refused."""
    path = folder / "questions.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [(name, f"Say {n}", n) for n, name in enumerate([*texts, "right", "refused"])]
        csv.writer(file).writerows([("id", "question", "answer"), *rows])

    def script(request):
        n = int(request.prompt.split("Say ")[1].split()[0])
        if n > len(texts):
            return Reply(status=400, error=f"This model's maximum context length is 9 tokens. {texts[0]}")
        return Reply(text=texts[n] if n < len(texts) else str(n))

    async with ScriptedProvider(script) as server:
        settings = {"model": "m", "base_url": server.url, "price": "2,10", "grader": "exact", "k": 2} | more
        return await evenhand.run(Recipe(benchmark=str(path), out=folder / "run", **settings))


START, ACTING, VERIFYING, END = (f"2026-01-02T03:0{minute}:00Z" for minute in range(4))
CODER = {"name": "coder", "model_name": "lab/m1"}


def phase(reward=None, error=None, at=ACTING, cost=None, began=True):
    """What a trial and a step have in common."""
    rewards = reward if isinstance(reward, dict) else {"reward": reward}
    fault = {"exception_type": error, "exception_message": "It broke.", "exception_traceback": "", "occurred_at": at}
    used = {"cost_usd": cost, "n_input_tokens": 100, "n_cache_tokens": 40, "n_output_tokens": 7} if cost else {}
    return {
        "agent_execution": {"started_at": ACTING} if began else None,
        "agent_result": used if began else None,
        "verifier": {"started_at": VERIFYING} if reward is not None or at == END else None,
        "verifier_result": None if reward is None else {"rewards": rewards},
        "exception_info": fault if error else None,
    }


def trial(task, *args, agent=CODER, steps=None, checksum=None, **more):
    name = f"{task}__{next(_numbers):07}"
    result = {
        "task_name": f"org/{task}",
        "trial_name": name,
        "trial_uri": f"file:///jobs/job/{name}",
        "task_id": {"path": f"tasks/{task}"},
        "task_checksum": checksum or f"checksum of {task}",
        "config": {"task": {"path": f"tasks/{task}", "source": "tasks"}, "trial_name": name, "agent": agent},
        "agent_info": {"name": agent["name"], "version": "1.2"},
        "started_at": START,
        "finished_at": END,
    }
    if steps is None:
        return result | phase(*args, **more)
    steps = [step | {"step_name": name} for name, step in steps.items()]
    return result | phase(*args, began=False, **more) | {"step_results": steps}


def job(folder, trials, k=1, tasks=None, agents=(CODER,), lock=True):
    path = folder / "jobs" / f"job-{next(_numbers)}"
    tasks = tasks or list(dict.fromkeys(one["task_name"].removeprefix("org/") for one in trials))
    locked = {"type": "local", "digest": f"sha256:{'0' * 64}", "source": "tasks"}
    plan = [
        {"task": locked | {"name": t, "path": f"tasks/{t}"}, "agent": agent, "environment": {}, "verifier": {}}
        for t in tasks * k
        for agent in agents
    ]
    summary = {"id": str(uuid.UUID(int=1)), "started_at": START, "finished_at": END, "stats": {}}
    files = {
        "config.json": {"n_attempts": k, "agents": agents, "datasets": [{"path": "tasks"}]},
        "result.json": summary | {"n_total_trials": len(plan)},
    }
    if lock:
        files["lock.json"] = {"n_concurrent_trials": 1, "retry": {}, "trials": plan}
    for one in trials:
        files |= {f"{one['trial_name']}/config.json": one["config"], f"{one['trial_name']}/result.json": one}
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(json.dumps(content))
    return path
