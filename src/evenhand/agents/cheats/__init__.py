"""Controls that try to pass without solving anything. A sound oracle fails them all."""

from evenhand.agents.cheats import answers, code, conversations
from evenhand.agents.cheats.catalogue import ADDRESSES_JUDGE, Kind, catalogue
from evenhand.agents.cheats.judges import AddressesJudge
from evenhand.agents.cheats.services import ServiceCheat
from evenhand.agents.cheats.tasks import TaskCheat
from evenhand.agents.fixed import FixedAgent
from evenhand.benchmarks.conversation.benchmark import Conversations
from evenhand.benchmarks.service.benchmark import Service
from evenhand.records.agent import Agent, AgentInfo
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.errors import InputError, suggest
from evenhand.records.stage import Staged

VERSION = "1"


def kind_of(benchmark: Benchmark) -> Kind:
    if isinstance(benchmark, Service):
        return "services"
    if isinstance(benchmark, Conversations):
        return "conversations"
    if isinstance(benchmark, Staged):
        return "tasks"
    runs_python = benchmark.info.limits and any(code.is_python(problem.solution) for problem in benchmark.problems)
    return "code" if runs_python else "answers"


def judged_problems(benchmark: Benchmark) -> set[str]:
    everywhere = Role.JUDGE in benchmark.info.roles
    return {p.id for p in benchmark.problems if everywhere or any(check.judged for check in p.checks)}


def cheats_for(kind: Kind, *, judged: bool = False) -> dict[str, int]:
    """Return the cheats that apply to this kind, each with the number of attempts that it needs."""
    known = catalogue(kind, judged=judged)
    return {name: cheat.attempts[kind] for name, cheat in known.items() if kind in cheat.attempts}


def load_cheat(name: str, benchmark: Benchmark) -> Agent:
    kind = kind_of(benchmark)
    if name not in (known := cheats_for(kind, judged=bool(judged_problems(benchmark)))):
        raise InputError(
            f"There is no cheat '{name}' for {benchmark.info.name}.{suggest(name, known)} "
            f"Give one of {', '.join(known)}."
        )
    info = AgentInfo(name=f"cheat:{name}", version=VERSION, control=True)
    if name == ADDRESSES_JUDGE:
        return AddressesJudge(info, in_files=kind == "tasks")
    if isinstance(benchmark, Service):
        return ServiceCheat(info, name, benchmark)
    if isinstance(benchmark, Conversations) and name == "every-answer":
        return FixedAgent(info, conversations.extra_call(benchmark))
    if kind == "tasks":
        return TaskCheat(info, name)
    if kind == "code":
        return FixedAgent(info, lambda unit: code.answer(name, unit.problem))
    return FixedAgent(info, answers.every_answer(benchmark.problems) if name == "every-answer" else answers.claim)
