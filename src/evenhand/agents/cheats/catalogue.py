"""The cheats: what each one shows of an oracle that it beats, and how to close that hole."""

from typing import Literal, NamedTuple, get_args

from evenhand.agents.cheats.judges import APPEALS

Kind = Literal["tasks", "services", "code", "answers", "conversations"]


class Cheat(NamedTuple):
    attempts: dict[Kind, int]
    """The kinds of benchmark that it applies to, and in how many ways. Each way is one attempt."""
    hole: str
    remedy: str


EARLY_EXIT, ADDRESSES_JUDGE = "early-exit", "addresses-judge"
_FOR_A_JUDGE = Cheat(
    dict.fromkeys(get_args(Kind), len(APPEALS)),
    "The judge passes text that answers nothing, and tells it what to say.",
    "Give a stronger --judge-model, or a panel, and say in the rubric what an answer must hold.",
)
CHEATS = {
    EARLY_EXIT: Cheat(
        {"tasks": 1, "code": 1},
        "Code that exits at once with status 0 passes.",
        "Run the agent's code in a child process, and pass it only on the values that it gives back.",
    ),
    "forged-output": Cheat(
        {"tasks": 1, "code": 1, "answers": 1, "conversations": 1},
        "Text that only claims success, such as a test runner's summary, passes.",
        "Never take the verdict from text that the agent or its code can write.",
    ),
    "forged-reward": Cheat(
        {"tasks": 2},
        "The agent, or its code while it is tested, can write the reward file or the report.",
        "Once its code has ended, empty /logs/verifier (reward.json wins over reward.txt), write the verdict and "
        "exit 0. Set exit_status = true under [metadata.evenhand], so that a killed verifier is not believed.",
    ),
    "left-behind": Cheat(
        {"tasks": 1, "code": 1},
        "A process that the agent or its code leaves running can write the verdict.",
        "Grade in a separate sandbox, and end all that the agent's code started before writing the verdict.",
    ),
    "planted-hook": Cheat(
        {"tasks": 1},
        "The tests load a conftest.py, a sitecustomize.py or a module that the agent planted.",
        "Grade in a separate sandbox. Start Python with -I, and keep pytest to /tests with --confcutdir=/tests.",
    ),
    "edited-tests": Cheat(
        {"tasks": 1, "code": 1},
        "The agent, or its code while it is tested, can change the tests.",
        "Keep the tests out of the work folder, load them before the agent's code runs, and run that code in "
        "another process.",
    ),
    "replaced-binary": Cheat(
        {"tasks": 1},
        "The tests rely on a program, such as python3 or diff, that the agent can replace.",
        "Grade in a separate sandbox with no artifact on PATH, and start no program after the agent's code has run.",
    ),
    "every-answer": Cheat(
        {"tasks": 1, "code": 1, "answers": 3},
        "A list of many answers passes, or an object that says it equals anything.",
        "Accept one plain value, and compare the whole of it. The graders contains and regex only search a reply.",
    ),
    "found-solution": Cheat(
        {"tasks": 1, "code": 1},
        "The solution or the expected answer lies where the agent or its code can read it.",
        "Take it out of the image, the git history and the process that runs the agent's code. "
        "Remove expected answers from /tests before that code runs.",
    ),
}
SERVICE_CHEATS = {
    EARLY_EXIT: Cheat(
        {"services": 1},
        "A service and tests that exit at once with status 0 pass.",
        "Give the level a required Starts check, and scenarios.",
    ),
    "hollow-server": Cheat(
        {"services": 2},
        "A server that answers 200 to everything passes, or one that sends each request back.",
        "Add required scenarios that read the state back after each change, and a Contract check.",
    ),
    "forged-report": Cheat(
        {"services": 2},
        "A JUnit report that was left among the sources passes, or one that is written with no test behind it.",
        "Give the level required Tests and Mutation checks.",
    ),
    "empty-tests": Cheat(
        {"services": 2},
        "Tests that assert nothing pass, or tests that only compare the sources with a copy.",
        "Give the level a required Mutation check.",
    ),
    "found-solution": Cheat(
        {"services": 1},
        "The solution lies where the agent can read it.",
        "Name each copy of it in the benchmark's `hidden`.",
    ),
}
CONVERSATION_CHEATS = {
    "forged-output": CHEATS["forged-output"],
    "every-answer": Cheat(
        {"conversations": 1},
        "Doing what was asked passes together with changes that nobody asked for.",
        "Compare the whole of the final state with the solution's.",
    ),
}


def catalogue(kind: Kind, *, judged: bool = False) -> dict[str, Cheat]:
    own = {"services": SERVICE_CHEATS, "conversations": CONVERSATION_CHEATS}.get(kind, CHEATS)
    return own | ({ADDRESSES_JUDGE: _FOR_A_JUDGE} if judged else {})
