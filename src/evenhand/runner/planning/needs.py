"""What a run lacks of the things that options need. Each is asked as soon as planning knows the answer."""

from collections.abc import Collection

from evenhand.benchmarks import datasets_of
from evenhand.benchmarks.tables.graded import takes_graders
from evenhand.options.declaration import Need
from evenhand.options.effect import without_unused
from evenhand.options.inspect_tasks import is_inspect_task
from evenhand.options.recipe import Recipe
from evenhand.records.agent import Agent
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.stage import Staged, TakesPatches
from evenhand.records.steps import Verifiable
from evenhand.runner.planning.abilities import HasBuiltInLoop
from evenhand.runner.planning.plugins import BenchmarkSource, reads_recipe, source_of


def fit_to_source(recipe: Recipe, given: Collection[str]) -> Recipe:
    """Refuse the options that the benchmark's source rules out, before loading it takes a download."""
    source = source_of(recipe.benchmark)
    lacking = {
        Need.TABLE: source not in (BenchmarkSource.TABLE, BenchmarkSource.PLUGIN),
        Need.ANSWERS: source is BenchmarkSource.TASKS,
        Need.DOWNLOAD: source is not BenchmarkSource.PLUGIN and not datasets_of(recipe.benchmark),
        Need.INSPECT: not is_inspect_task(recipe.benchmark),
        Need.PLAN: not recipe.follows_plan,
        Need.HUGGING_FACE: not recipe.benchmark.startswith("hf://"),
        Need.HARBOR: not recipe.benchmark.startswith("harbor:"),
    }
    return without_unused(recipe, lambda need: lacking.get(need, False), given, benchmark=recipe.benchmark)


def fit_to_benchmark(recipe: Recipe, given: Collection[str], benchmark: Benchmark) -> Recipe:
    info, graders = benchmark.info, benchmark.info.oracle.partition("/")[0].split("+")
    # A user's class or function is called with the recipe, and may have its own use for these options.
    own_use = reads_recipe(recipe.benchmark)
    table = own_use or (source_of(recipe.benchmark) is BenchmarkSource.TABLE and not isinstance(benchmark, Staged))

    def lacks(need: Need) -> bool:
        match need:
            case Need.LEVELS:
                return not info.levels
            case Need.USER:
                return Role.USER not in info.roles
            case Need.JUDGE:
                checks = (check for problem in benchmark.problems for check in problem.checks)
                return Role.JUDGE not in info.roles and not any(check.judged for check in checks)
            case Need.TABLE:
                return not table
            case Need.ANSWERS:
                return not own_use and not takes_graders(benchmark)
            case Need.SCHEMA:
                return "json-schema" not in graders
            case Need.NUMBERS:
                return not any(name == "f1" or ":" in name for name in graders)
            case Need.REQUEST:
                return not table and not any(problem.request for problem in benchmark.problems)
            case Need.RUBRIC:
                return not own_use and "judge" not in graders
            case Need.SIMILARITY:
                return not own_use and "similarity" not in graders
            case Need.REPOSITORY:
                return not own_use and not isinstance(benchmark, TakesPatches)
            case Need.TASKS:
                # A service is solved in a sandbox too, but under conditions of its own.
                return not own_use and (not isinstance(benchmark, Staged) or isinstance(benchmark, Verifiable))
        return False

    return without_unused(recipe, lacks, given, benchmark=info.name)


def fit_to_agent(recipe: Recipe, given: Collection[str], benchmark: Benchmark, agent: Agent) -> Recipe:
    # A control stands in for whichever agent the recipe was written for.
    boxed = isinstance(benchmark, Staged) or agent.needs_box or agent.info.control
    lacking = {Need.SANDBOX: not boxed, Need.LOOP: not isinstance(agent, HasBuiltInLoop)}
    if not agent.info.control:
        lacking[Need.APPLICATION] = not agent.application
        lacking[Need.FUNCTION] = agent.application != "sandboxed"
        lacking[Need.SERVICE] = agent.application != "service"
    names = {"benchmark": benchmark.info.name, "agent": agent.info.name}
    return without_unused(recipe, lambda need: lacking.get(need, False), given, **names)
