"""`evenhand run`, `resume` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, Texts, given, option
from evenhand.records.errors import InputError

DEMO = {"benchmark": "warmup", "model": "scripted/good", "k": 5, "max_usd": "1"}
_AGENTS = (
    "direct (the default for questions), reference (for tasks), pi, mini-swe-agent, codex, claude-code, an agent.toml, "
    "command:SHELL_LINE, module:object, solution, nothing or replay:FILE."
)


def run(
    benchmark: Annotated[
        str,
        typer.Argument(
            metavar="BENCHMARK|RECIPE.toml",
            help="humaneval, gsm8k, starter, warmup, a table of questions, a folder of tasks, git+URL@REV#folder, "
            "module:object, or a recipe. Options override a recipe.",
            show_default=False,
        ),
    ],
    model: Annotated[
        Texts, option("[PROVIDER/]ID", "The agent's model. scripted/good tries a recipe for free.")
    ] = None,
    agent: Annotated[Texts, option("NAME", _AGENTS)] = None,
    system_prompt: Annotated[Texts, option("FILE", "The agent's system prompt.")] = None,
    prompt_template: Annotated[Text, option("FILE", "The prompt, with {question} and a table's other columns.")] = None,
    user_model: Annotated[Text, option("PROVIDER/ID", "For a benchmark with a simulated user.")] = None,
    judge_model: Annotated[Text, option("PROVIDER/ID", "For a benchmark with a judge.")] = None,
    base_url: options.BaseUrl = None,
    api_key_env: options.ApiKeyEnv = None,
    serving_provider: options.ServingProvider = None,
    price: options.Price = None,
    data: Annotated[Text, option("PATH", "A local copy of a built-in benchmark's data.")] = None,
    grader: Annotated[Text, option("NAME", "For a table: exact, numeric, choice, contains or regex.")] = None,
    columns: Annotated[Text, option("question=A,answer=B", "For a table: which column is which.")] = None,
    sheet: Annotated[Text, option("NAME", "For a workbook: which sheet.")] = None,
    include: Annotated[Texts, option("GLOB", "Only problems whose id matches. May be repeated.")] = None,
    exclude: Annotated[Texts, option("GLOB", "No problem whose id matches. May be repeated.")] = None,
    sample: Annotated[Text, option("N", "Draw N problems.")] = None,
    seed: Annotated[Text, option("N", "Of the draw (0).")] = None,
    limit: Annotated[Text, option("N", "The first N problems.")] = None,
    k: Annotated[Text, option("N", "Attempts at each problem (1).", "-k")] = None,
    max_usd: Annotated[Text, option("USD", "The run's spending cap.")] = None,
    max_usd_per_unit: Annotated[Text, option("USD", "Each unit's cap. Reaching it counts against the agent.")] = None,
    cap_mode: options.CapMode = None,
    max_calls_per_unit: Annotated[Text, option("N", "The calls that an agent may make in a unit.")] = None,
    max_tokens_per_unit: Annotated[Text, option("N", "The tokens, in and out, that it may use in a unit.")] = None,
    max_turns: Annotated[Text, option("N", "The replies that it may have in a unit (200).")] = None,
    timeout: Annotated[Text, option("SECONDS", "The time that it may take in a unit.")] = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    reasoning_effort: Annotated[Text, option("LEVEL", "Pin each call's reasoning effort, such as low or high.")] = None,
    context_window: options.ContextWindow = None,
    retries: options.Retries = None,
    call_timeout: options.CallTimeout = None,
    concurrency: options.Concurrency = None,
    sandbox: options.Sandbox = None,
    network: Annotated[Text, option("task|none", "Under Docker: the network that a task asks for, or none.")] = None,
    verifier: Annotated[Text, option("task|fresh", "Under Docker: grade where a task asks, or always afresh.")] = None,
    agent_docker: Annotated[bool | None, option("", "Give the agent Docker and Compose.", "--agent-docker")] = None,
    allow_env: options.AllowEnv = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Run a benchmark, and print its score and its cost."""
    values = given(locals())
    del values["json"]
    for name in values.keys() & {"model", "agent", "system_prompt"}:
        if len(values[name]) > 1:
            raise InputError(f"--{name.replace('_', '-')} is given {len(values[name])} times, and a run takes one.")
        values[name] = values[name][0]

    from evenhand.cli.attend import attend
    from evenhand.inputs.recipes import make_recipe, read_recipe
    from evenhand.runner import runs

    if benchmark.lower().endswith(".toml"):
        values = read_recipe(Path(values.pop("benchmark")).expanduser()) | values
    recipe = make_recipe(values)
    raise typer.Exit(attend(lambda watch, stop: runs.run(recipe, watch=watch, stop=stop), as_json=json))


def resume(
    folder: options.Folder,
    max_usd: Annotated[Text, option("USD", "The new cap: a total that includes what the run has spent.")] = None,
    concurrency: options.Concurrency = None,
    retries: options.Retries = None,
    json: options.Json = False,
) -> None:
    """Run the units that a partial run left unscored."""
    from evenhand.cli.attend import attend
    from evenhand.runner import runs

    changes = given({"max_usd": max_usd, "concurrency": concurrency, "retries": retries})
    raise typer.Exit(attend(lambda watch, stop: runs.resume(folder, **changes, watch=watch, stop=stop), as_json=json))


def demo(out: options.Out = None) -> None:
    """Try Evenhand on a scripted model, with no key and no download."""
    from evenhand.cli.attend import attend
    from evenhand.inputs.recipes import make_recipe
    from evenhand.runner import runs

    recipe = make_recipe(DEMO | given({"out": out}))
    status = attend(lambda watch, stop: runs.run(recipe, watch=watch, stop=stop))
    print(
        "\nThe model was scripted, and so was its bill; the relay, the sandbox and the oracle were real."
        "\nTo measure a real model, set OPENAI_API_KEY (or see `evenhand providers`), and run:"
        "\n\n  evenhand run humaneval --model openai/gpt-4o-mini --max-usd 1"
    )
    raise typer.Exit(status)
