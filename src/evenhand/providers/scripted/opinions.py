"""What a built-in model says when it is asked for a self-review, a rating, a matching or about a transcript."""

import json
import re

from evenhand.providers.scripted.script import Json, Reply, Request

_ALIKE = 0.3


def reply(request: Request, share: float) -> Reply | None:
    """Answer a request for an opinion with the model's share of right answers. Return None for any other request."""
    prompt = request.prompt
    if '{"probabilities": {' in prompt and (form := re.search(r'\{"probabilities": \{("[\w-]+": P(, )?)+\}\}', prompt)):
        return Reply(form[0].replace(": P", f": {share}"))
    if "\nrating-" in prompt and (line := re.search(r"^(rating-[0-9a-f]{16}): N$", prompt, re.MULTILINE)):
        return Reply(f"A scripted rating, which says nothing of the work.\n{line[1]}: {100 * share:.0f}")
    if prompt.startswith("<plan-A-"):
        a, b = map(json.loads, re.findall(r"^<plan-[AB]-\w+>\n(.*)$", prompt, re.MULTILINE))
        return Reply(json.dumps({"groups": _groups(a, b)}))
    if prompt.startswith("<transcript-"):
        return Reply(json.dumps({"why": "A script cannot read a transcript.", "quote": "", "answer": "unclear"}))
    return None


def _groups(a: list[Json], b: list[Json]) -> list[Json]:
    """Group each step with the other plan's step that has its id, or else most of its words, if any has enough."""
    groups: list[set[tuple[str, str]]] = []
    for (ours, steps), (theirs, others) in ((("a", a), ("b", b)), (("b", b), ("a", a))):
        for step in steps:
            alike, other = max((_likeness(step, other), other["id"]) for other in others)
            if alike >= _ALIKE:
                pair = {(ours, step["id"]), (theirs, other)}
                groups = [*(g for g in groups if not g & pair), pair.union(*(g for g in groups if g & pair))]
    reason = {"reason": "A script found the same words in them."}
    return [{side: sorted(id for of, id in group if of == side) for side in "ab"} | reason for group in groups]


def _likeness(one: Json, other: Json) -> float:
    ours, theirs = ({*re.findall(r"\w+", f"{step['id']} {step['goal']}".lower())} for step in (one, other))
    return float(one["id"] == other["id"]) + len(ours & theirs) / max(len(ours | theirs), 1)
