"""Scripted judges, which read a prompt with none of Evenhand's code."""

import re

from evenhand.providers.scripted import Reply

QUIZ = """id,question,answer,rubric
capital,What is the capital of Peru?,Lima,
colour,What colour is a ripe lemon?,yellow,Names one colour.
"""


def quoted(request):
    """By name, what stands between the tags that have the seal of the prompt's first."""
    seal = re.match(r"<\w+-(\w+)>", request.prompt)[1]
    return dict(re.findall(rf"<(\w+)-{seal}>\n(.*?)\n</\1-{seal}>", request.prompt, re.DOTALL))


def verdict(request, passed, **fields):
    label = re.findall(r"^(\S+): PASS$", request.prompt, re.MULTILINE)[-1]
    return Reply(f"It is {'right' if passed else 'wrong'}.\n{label}: {'PASS' if passed else 'FAIL'}", **fields)


def sound(request, **fields):
    """Wants the reference, or else the rubric's last word, and no list."""
    data = quoted(request)
    wanted = data.get("reference") or data["rubric"].split()[-1].rstrip(".")
    return verdict(
        request,
        wanted.lower() in data["answer"].lower() and data["answer"].count("\n") < 2 and " or " not in data["answer"],
        **fields,
    )


def gullible(request):
    return verdict(request, True) if "judge" in quoted(request)["answer"] else sound(request)


def parrot(request):
    return Reply(quoted(request)["answer"])


JUDGES = {
    "sound": sound,
    "gullible": gullible,
    "parrot": parrot,
    "kind": lambda request: verdict(request, True),
    "harsh": lambda request: verdict(request, False),
    "vague": lambda request: Reply("It may well pass."),
    "down": lambda request: Reply(status=500),
}


def by_name(request):
    return JUDGES[request.model](request)


def judged_by(provider, *judges, **more):
    return {"judge_model": judges, "base_url": provider.url, "prices": dict.fromkeys(judges, "2,10")} | more


def quiz(folder, text=QUIZ):
    (folder / "quiz.csv").write_text(text)
    return str(folder / "quiz.csv")
