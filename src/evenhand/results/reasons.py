"""Giving each miss its reason, from the stored evidence alone. docs/reference/results.md lists the rules."""

import ast
import re
from collections import Counter, deque
from collections.abc import Sequence
from difflib import SequenceMatcher

from evenhand.graders.final import find_final
from evenhand.graders.mentions import SMALL_WORDS, keywords
from evenhand.graders.replies import spoken
from evenhand.protocols.common.replies import EndKind, kind_of
from evenhand.records.call import Call, Ending, Role
from evenhand.records.check import CheckResult, Status
from evenhand.records.dialogue import MessageMove, Transcript, transcript_of
from evenhand.records.key import Key
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.reasons import Reason
from evenhand.records.unit import Measures, Try, UnitResult
from evenhand.store.evidence import Evidence
from evenhand.trajectory.atif import final_repeats

LOOP_TURNS = 4
"""An agent is in a loop if this many of its last turns go round and round."""
LONG_REPLY = 500
SHORT_REPLY, OPENING = 1200, 300
"""A refusal in words is looked for in the opening of a short reply."""

_BY_CAUSE = {
    Cause.AGENT_CRASH: Reason.CRASHED,
    Cause.CONTEXT_WINDOW: Reason.CONTEXT_OVERFLOW,
    **dict.fromkeys(
        (Cause.INVALID_REQUEST, Cause.FORBIDDEN_MODEL, Cause.INVALID_PLAN, Cause.UNUSABLE_REPLY), Reason.MALFORMED
    ),
}
"""Every other error of the agent's is a budget that ran out."""
_BY_ENDING = {Ending.CUT_OFF: Reason.CUT_OFF, Ending.REFUSED: Reason.REFUSED, Ending.MALFORMED: Reason.MALFORMED}
_BY_HARBOR_ERROR = {
    **dict.fromkeys(("AgentSafetyRefusalError", "ContentPolicyViolationError"), Reason.REFUSED),
    **dict.fromkeys(("OutputTokenExceededError", "OutputLengthExceededError"), Reason.CUT_OFF),
}
_BY_CONVERSATION_CHECK = {"state": Reason.WRONG_STATE, "facts": Reason.MISSING_FACT}

# Evenhand's own graders wrote these, in this release or an earlier one.
ANSWER_READ = re.compile(r"(?s)Expected (?P<expected>.*?), and the reply gives (?P<answer>'.*'|\".*\")\.")
_QUOTED = re.compile(r"(?:'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\")")
_NONE_READ = re.compile(r"(?s)The reply holds no answer\.|Expected .*?, and the reply gives no ")
_WAS_CUT = re.compile(r"(?s)Expected .*?, and the reply was cut off")
_NO_CODE = re.compile(r"Loading the solution raised (?:Syntax|Indentation)Error")
_TEXT = re.compile(r"(?is)(?!(?:yes|true|false)\W*$)(?=.*[^\W\d_]{3})[^\\^=]*")
_OUT_OF_MOVES = "The conversation had not ended after"

_CANNOT = r"\bI(?: (?:really )?(?:can(?:no|['’])t|can not|won['’]t|will not)|(?: am|['’]m) (?:not able|unable) to)"
_REFUSES = re.compile(
    rf"{_CANNOT} (?:be able to )?(?:help(?! but| \w+ing\b)|assist|comply|fulfill?|engage|participate|discuss|"
    r"do (?:that|this)|continue with|(?:answer|provide|share|give|write|create|generate) "
    r"(?:that|this|those|such|instructions|guidance|assistance|help|content))\b|"
    r"\bI (?:must |have to |will |respectfully )*(?:decline|refuse)\b|"
    r"\bagainst my (?:guidelines|policy|policies)",
    re.IGNORECASE,
)
_LACKS_KNOWLEDGE = re.compile(
    rf"{_CANNOT} (?:answer|determine|find|provide|tell|say|solve)\b|\bI (?:do not|don['’]t) (?:know|have)\b|"
    r"\bI(?: am|['’]m) not (?:sure|aware|certain)\b|\bI could(?: not|n['’]t) find\b|\bI have no idea\b|"
    r"\b(?:is|are) (?:unknown|not (?:specified|known|stated|given|available))\.?$",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"(?i)\b(?:but|however|if you meant?)\b|answer:|answer is")
_NEEDS_MORE = re.compile(r"(?i)\bwithout (?:more|further|additional|knowing|the)\b|\benough information\b")
_ENDS_WHOLE = re.compile(r"[.!?。][\"”’')]*$|[}$*`]$|\\[])]$")
_END_WORD = re.compile(rb'"(?:finish_reason|stop_reason|finishReason|blockReason|reason)"\s*:\s*"([\w: ]+)"')
_REFUSAL_FIELD = re.compile(rb'"refusal"\s*:\s*"[^"]')


class ReasonTotals:
    """Counts a run's misses by reason, and its corrected units by their new outcome."""

    def __init__(self) -> None:
        self._reasons: Counter[Reason] = Counter()
        self.corrected: Counter[Outcome] = Counter()

    def add(self, unit: UnitResult) -> None:
        if unit.reason and unit.outcome.scored:
            self._reasons[unit.reason] += 1
        if unit.correction:
            self.corrected[unit.outcome] += 1

    def counts(self) -> dict[Reason, int]:
        return dict(self._reasons.most_common())


def reason_by_ending(word: object) -> Reason | None:
    """The reason that a provider's word for a reply's end gives, as another tool has logged it."""
    return {EndKind.CUT: Reason.CUT_OFF, EndKind.REFUSED: Reason.REFUSED}.get(kind_of(word))


def missed_checks(checks: Sequence[CheckResult]) -> list[CheckResult]:
    """The required checks that failed."""
    return [check for check in checks if check.required and check.status in (Status.FAIL, Status.NOT_ATTEMPTED)]


def reason_of(last: Try, calls: Sequence[Call], key: Key, evidence: Evidence, question: str) -> Reason | None:
    """Say why a unit did not pass. What stopped the agent comes before what the grader then found."""
    if last.outcome is Outcome.PASSED:
        return None
    if not last.outcome.scored:
        return Reason.UNSCORED
    if key.unknown and (named := last.reason or _BY_HARBOR_ERROR.get(last.detail.partition(":")[0])):
        return named
    answer = last.snapshot.answer if last.snapshot else ""
    talk = transcript_of(answer) if answer.startswith("{") else None
    ending, missed = _last_ending(last, calls), missed_checks(last.checks)
    looped = _moves_loop(talk) if talk else _turns_loop(last.measures)
    if last.outcome is Outcome.AGENT_ERROR:
        if last.cause in (Cause.UNUSABLE_REPLY, Cause.AGENT_CRASH) and ending in _BY_ENDING:
            return _BY_ENDING[ending]
        return Reason.LOOP if looped else _BY_CAUSE.get(last.cause or Cause.AGENT_CRASH, Reason.BUDGET)
    detail = missed[0].detail if missed else last.detail
    # A reply that had declared its answer before the cut would have been wrong at any length.
    declared = bool(last.snapshot and last.snapshot.cut and ANSWER_READ.fullmatch(detail))
    if ending in _BY_ENDING and not (declared and ending is Ending.CUT_OFF):
        return _BY_ENDING[ending]
    if looped:
        return Reason.LOOP
    # Another tool's transcript is kept in the same form, but has no simulated user and none of these checks.
    if talk and (Role.USER in key.models or any(check.id in _BY_CONVERSATION_CHECK for check in last.checks)):
        other = _BY_CONVERSATION_CHECK.get(missed[0].id if missed else "", Reason.FAILED_CHECKS)
        return Reason.BUDGET if detail.startswith(_OUT_OF_MOVES) else other
    found = _of_work(last, "".join(talk.said[-1:]) if talk else answer, missed, detail, key)
    if found is Reason.WRONG_ANSWER and _may_be_right(missed, detail, question, key):
        return Reason.UNMATCHED_ANSWER
    return (
        Reason.REFUSED if found is Reason.NO_ANSWER and calls and _was_filtered(evidence, calls[0].sent.unit) else found
    )


def _of_work(last: Try, answer: str, missed: Sequence[CheckResult], detail: str, key: Key) -> Reason:
    """The reason for a miss whose agent ended in the ordinary way."""
    misses = {check.miss for check in missed}
    if "cut_off" in misses or _WAS_CUT.match(detail):
        return Reason.CUT_OFF
    unread = "no_answer" in misses or bool(_NONE_READ.match(detail))
    if last.snapshot is None:
        if unread or ANSWER_READ.fullmatch(detail):
            return Reason.NO_ANSWER if unread else Reason.WRONG_ANSWER
        return Reason.FAILED_TESTS if not key.unknown or _imports_tests(last) else Reason.REPORTED_FAILED
    said = spoken(answer)
    opening = said[:OPENING] if len(said) <= SHORT_REPLY else ""
    acted = bool(last.measures and last.measures.tool_calls)
    if not acted and _REFUSES.search(opening) and not _NEEDS_MORE.search(opening):
        return Reason.REFUSED
    # Format 1 does not say that a benchmark is of tasks, but only those leave files and have no check `answer`.
    of_files = "plan_source" in key.harness or (not key.grader and last.snapshot.archives)
    if not unread and (of_files or _imports_tests(last)) and all(check.id != "answer" for check in missed):
        return Reason.FAILED_TESTS
    if unread or (ANSWER_READ.fullmatch(detail) and len(said) >= LONG_REPLY and not find_final(said, "").declared):
        if _text_loops(said):
            return Reason.LOOP
        # No call of a replayed or an imported reply is on record, so only its text can show a cut.
        if last.measures is None and _stops_short(said):
            return Reason.CUT_OFF
    if unread or not said or _gives_up(said):
        return Reason.NO_ANSWER
    if key.sandbox_limits:
        return Reason.NO_ANSWER if _NO_CODE.match(detail) and "def " not in said else Reason.FAILED_TESTS
    return Reason.WRONG_ANSWER


def _may_be_right(missed: Sequence[CheckResult], detail: str, question: str, key: Key) -> bool:
    """Whether a rule that matches words failed the reply, where other words could say the same."""
    if not (read := ANSWER_READ.fullmatch(detail)) or key.grader.startswith("regex"):
        return False
    holds_answer = any(check.miss == "holds_answer" for check in missed)
    if holds_answer and key.grader.startswith("exact"):
        return True
    # A number, a formula, a letter or a yes is compared by its meaning.
    accepted = _unquoted(read["expected"])
    if not (texts := [one for one in accepted if _TEXT.fullmatch(one)]):
        return False
    asked = keywords(question)
    wanted, given = (keywords(" ".join(some)) - asked for some in (accepted, _unquoted(read["answer"])))
    ours, theirs = ({word for word in some if word[:1].isdigit()} for some in (wanted, given))
    # With another number, or with nothing but the question's words to sort or choose from, other words cannot help.
    if not holds_answer and (not wanted or (ours and theirs and ours.isdisjoint(theirs))):
        return False
    return holds_answer or _is_a_phrase(texts[0]) or any(_is_alike(one, other) for one in wanted for other in given)


def _is_a_phrase(text: str) -> bool:
    """True for "Head of garlic", and false for one word or a name, such as "Bank of England (London)"."""
    return bool({*re.findall(r"(?<= )[a-z]{3,}\b", re.sub(r"\(.*?\)", "", text))} - SMALL_WORDS)


def _is_alike(one: str, other: str) -> bool:
    """Whether two words are the same, are spelt nearly alike, or one begins or ends the other (Vince, Vincent)."""
    short, long = sorted((one, other), key=len)
    if len(short) < 4 or not long.isalpha():
        return one == other
    misspelt = one[:2] == other[:2] and SequenceMatcher(None, one, other).ratio() >= 0.8
    return misspelt or long.startswith(short) or long.endswith(short)


def _unquoted(quoted: str) -> list[str]:
    """The strings that a grader's detail quotes. An imported detail may hold anything."""
    try:
        return [ast.literal_eval(one) for one in _QUOTED.findall(quoted)]
    except (ValueError, SyntaxError):
        return []


def _imports_tests(last: Try) -> bool:
    """Whether an imported verdict is that of a Harbor task's verifier."""
    return last.claim is not None and "(trial " in last.detail


def _last_ending(last: Try, calls: Sequence[Call]) -> Ending | None:
    """How the agent's last reply ended, if the model did not finish it. An earlier one did not end the unit."""
    if last.snapshot and last.snapshot.cut:
        return Ending.CUT_OFF
    for call in reversed(calls):
        if call.sent.role is Role.AGENT and (call.ending or call.settled.replied) and not call.was_cut:
            return call.ending
    # A regrade has only the counts. A refusal ends an agent's work, and any other ending only if all replies had one.
    if Ending.REFUSED in last.endings:
        return Ending.REFUSED
    turns = last.measures.turns if last.measures else 1
    return max(last.endings, key=last.endings.__getitem__) if sum(last.endings.values()) >= max(turns, 1) else None


def _was_filtered(evidence: Evidence, unit: str) -> bool:
    """Whether the agent's last reply was refused. Formats 1 and 2 kept no endings, so only its body shows that."""
    own = deque((call for call in evidence.calls(unit, bodies=True) if call.sent.role is Role.AGENT), maxlen=1)
    body = own[0].settled.response if own else b""
    words = _END_WORD.findall(body)
    return bool(_REFUSAL_FIELD.search(body)) or any(reason_by_ending(word.decode()) is Reason.REFUSED for word in words)


def _gives_up(said: str) -> bool:
    """Whether the reply begins by saying that it has no answer, and does not go on to one."""
    first = re.split(r"(?<=[.!?])\s", said[:OPENING], maxsplit=1)[0]
    found = _LACKS_KNOWLEDGE.search(first) if len(said) <= OPENING else None
    return bool(found and '"' not in first[: found.start()] and not _GOES_ON.search(said, found.end()))


def _stops_short(said: str) -> bool:
    """Whether a long reply ends in the middle of a sentence. A last line that is set apart may be a bare answer."""
    before, _, last_line = said.rpartition("\n")
    set_apart = (
        (not before or before.endswith(("\n", ":"))) and ". " not in last_line and len(last_line) < 2 * LONG_REPLY
    )
    return len(said) >= LONG_REPLY and not set_apart and not _ENDS_WHOLE.search(last_line[-9:])


def _turns_loop(measures: Measures | None) -> bool:
    if measures is None:
        return False
    if measures.final_repeats is not None:
        return measures.final_repeats >= LOOP_TURNS
    # Earlier runs have only the total. Editing and testing in turn repeats half of the calls, so it takes more.
    return measures.repeated_calls >= max(LOOP_TURNS, 2 * measures.tool_calls / 3)


def _moves_loop(talk: Transcript) -> bool:
    moves = [move.say if isinstance(move, MessageMove) else repr((move.tool, move.arguments)) for move in talk.moves]
    return final_repeats(moves) >= LOOP_TURNS


def _text_loops(said: str) -> bool:
    """Whether a long reply ends with one passage over and over."""
    tail = said[-4000:]
    period = len(tail) - 100 - tail.rfind(tail[-100:], 0, len(tail) - 1)
    span = max(LOOP_TURNS * period, 1000)
    return span + period <= len(tail) and tail[-span:] == tail[-span - period : -period]
