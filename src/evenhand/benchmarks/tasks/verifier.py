"""Running /tests/test.sh in a box, and turning what it wrote into findings."""

import asyncio
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import orjson

from evenhand.benchmarks.tasks.reports import MAX_REPORT, Report, ReportError, read_report
from evenhand.records.box import Box
from evenhand.records.check import Check, Finding, Status
from evenhand.records.sandbox import Ran
from evenhand.sandbox.copying import Copyable

SCRIPT, LOGS, REWARD = "/tests/test.sh", "/logs/verifier", "reward"
USUAL_REPORTS = ("junit.xml", "ctrf.json", "report.xml", "results.xml", "ctrf-report.json")
MAX_REWARD, CHORE_SECONDS = 2**16, 60
_OUTPUT, _SHOWN_REWARDS, _SIGNALS = 1200, 8, range(129, 193)
_PREPARE = 'mkdir -p "$0" && chmod 777 "$0" && chmod a+rx "$1"'
# The summaries of pytest, unittest, Go, Cargo, Jest, Maven and TAP.
_TESTS_RAN = re.compile(
    r"^[= ]*\d+ (passed|failed)\b[^\n]{0,200} in \d|^FAILED \(failures=\d|^--- (FAIL|PASS): |^test result: "
    r"|^Tests: +\d+ (passed|failed)|Tests run: [1-9]|^not ok \d",
    re.MULTILINE,
)
# How curl, wget, apt, pip, uv, npm, git and Python say that they could not download.
_DOWNLOAD_FAILED = re.compile(
    r"could not resolve (host|proxy)|unable to resolve host|temporary failure (in name resolution|resolving)"
    r"|name or service not known|network is unreachable|\bEAI_AGAIN\b|\bENOTFOUND\b|dns error"
    r"|curl: \((5|6|35|60)\)|curl: \((7|28)\) failed to connect to (?!localhost|127\.|0\.0\.0\.0|::1)\S+\.\S+ "
    r"|(failed|unable|could not|cannot) (to )?(fetch|download)|download(ing)? (failed|error)|error downloading"
    r"|curl: \((18|92)\)|curl: \(22\) .*error: (429|5\d\d)|curl: \(56\) .*(ssl|tls)|\berror (429|50[234]): "
    r"|pip\._vendor\.\S+error|could not install packages due to|httpsconnectionpool\(host='(?!localhost|127\.)"
    r"|unable to locate package|could not get lock|no matching distribution found|npm (ERR!|error) network"
    r"|retrying \(retry\(.* /simple/|error sending request for url \(https:|no module named '?(pytest|pip)\b",
    re.IGNORECASE,
)
_NO_MODULE = re.compile(r"No module named '?(\w+)")
_UNITTEST_RAN = re.compile(r"^Ran [1-9]\d* tests? in ", re.MULTILINE)
_NOT_FOUND = re.compile(r"^\S*/tests/\S+: (?:line )?\d+: (?:exec: )?([\w.+-]+): (?:command )?not found")


@dataclass(frozen=True)
class Verifier:
    seconds: float
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    report: str | None = None
    """Its name under LOGS. By default, the first of the usual ones."""
    exit_status: bool = False
    """It must exit with 0."""
    masked: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The host's variables, whose values are kept out of a detail."""
    instruction: str = ""
    """A missing program that this names is the agent's to bring, and any other is the verifier's."""
    installs: Collection[str] = ()
    """The modules that its script installs. One that is missing shows a failed download, however that was worded."""


@dataclass(frozen=True)
class Verdict:
    rewards: Mapping[str, float] = field(default_factory=dict)
    """Empty if it gave none, or is not believed."""
    said: str = ""
    """The rewards, or why there are none, in a sentence."""
    output: str = ""
    report: Report | str | None = None
    """Or why there is none. None if nothing that the verifier wrote is believed."""
    tests_ran: bool = False
    """A report, or a test runner's summary, shows that."""
    doubtful: bool = False
    """It is a zero with no sign that any test ran, so the verifier itself may be what failed."""
    broken: bool = False
    """It is doubtful, and the output tells of a download or a tool that failed."""
    complaints: frozenset[str] = frozenset()
    """The lines that tell of such a failure, without their numbers, if tests ran all the same."""
    rests_on: tuple[str, ...] = ()
    """Suspect changes of the agent's, without which it is no pass."""
    tools: frozenset[str] = frozenset()
    """If the work is the solution's: the subjects of its suspect changes, where it does worse without them."""
    cut: bool = False
    """It is doubtful because a limit or a signal ended the verifier."""
    void: str = ""
    """Why it says nothing about the agent, if that has been settled."""
    labels: tuple[str, ...] = ()

    @property
    def reward(self) -> float:
        """The reward, from 0 to 1. If none is called `reward`, it is the mean of them all."""
        values = [self.rewards[REWARD]] if REWARD in self.rewards else list(self.rewards.values())
        if not values:
            return 0
        mean = math.fsum(min(max(value, 0), 1) for value in values) / len(values)
        return mean if min(values) >= 1 else min(mean, math.nextafter(1, 0))

    def findings(self, declared: Sequence[Check]) -> list[Finding]:
        """One for each declared test, or else one for the reward."""
        return [self.marked(finding) for finding in self._findings(declared)]

    def marked(self, finding: Finding) -> Finding:
        """A finding that follows from this verdict."""
        if self.void and finding.status is not Status.PASS:
            detail = f"{finding.detail} {self.void}".strip()
            return Finding(check=finding.check, status=Status.INFRA, detail=detail, labels=self.labels)
        return finding.model_copy(update={"labels": self.labels})

    def _findings(self, declared: Sequence[Check]) -> list[Finding]:
        whole = f"{self.said} {self.output}".strip()
        if not declared:
            if self.reward == 1:
                return [Finding(check=REWARD, status=Status.PASS)]
            return [self._failed(REWARD, whole, self.reward)]
        if not isinstance(self.report, Report):
            return [self._failed(check.id, f"{self.report or ''} {whole}".strip()) for check in declared]
        faults = {check.id: self.report.fault(check.id) for check in declared}
        overruled = self.reward < 1 and not any(faults[check.id] for check in declared if check.required)
        found = []
        for check in declared:
            if fault := faults[check.id]:
                found.append(self._failed(check.id, fault if self.report.ran else f"{fault} {whole}"))
            elif overruled and check.required:
                # Where an optional check explains the reward, that check has already cost its weight.
                credit = 1 if any(faults.values()) else self.reward
                found.append(
                    self._failed(check.id, f"The test passed, but a pass needs a reward of 1. {whole}", credit)
                )
            else:
                found.append(Finding(check=check.id, status=Status.PASS))
        return found

    def _failed(self, check: str, detail: str, credit: float = 0) -> Finding:
        return Finding(check=check, status=Status.FAIL, detail=detail, credit=credit)


async def verify(box: Box, verifier: Verifier, *, live: bool = False, copy: bool = False) -> Verdict:
    """/tests must be in place. `live` says that the agent's work runs on, and `copy` that LOGS is there and empty."""
    # The box's own user owns what was copied there.
    if not copy or verifier.user:
        await box.remove(LOGS)
        prepare = ["bash", "-c", _PREPARE, box.path(LOGS), box.path(SCRIPT)]
        ran = await box.exec(prepare, seconds=CHORE_SECONDS, user="root", cwd="/")
        if ran.exit_status:
            return Verdict(said="The verifier could not be started.", output=last_words(ran), doubtful=True)
    # Through bash, which honours a shebang and itself runs a script that has none.
    # With exec, no shell stays above it for the tested code to tamper with.
    command = ["bash", "-c", '[ -x "$0" ] || chmod +x "$0"; exec "$0" 2>&1', box.path(SCRIPT)]
    ran = await box.exec(command, seconds=verifier.seconds, env=verifier.env, user=verifier.user, sole=True)
    output, text = last_words(ran, verifier.masked), ran.stdout.decode(errors="replace")
    complaints = _complaints(text, verifier.instruction, verifier.installs)
    unsure = Verdict(output=output, doubtful=True, broken=bool(complaints))
    if ran.exceeded or ran.exit_status in _SIGNALS:
        how = ran.ending if ran.exceeded else f"was ended by signal {ran.exit_status - 128}"
        how = f"used all of its {verifier.seconds:g} s" if ran.exceeded == "time" else how
        return replace(unsure, said=f"The verifier {how}, so nothing that it wrote counts.", cut=True)
    if not live:
        await (box.stop() if isinstance(box, Copyable) else box.end_processes())
    printed = bool(_TESTS_RAN.search(text))
    if verifier.exit_status and ran.exit_status:
        said = f"The verifier exited with {ran.exit_status}, so nothing that it wrote counts."
        return Verdict(said=said, output=output) if printed else replace(unsure, said=said)
    (rewards, said), report = await _rewards(box), await _report(box, verifier.report)
    reported = isinstance(report, Report) and bool(report.ran)
    verdict = Verdict(rewards, said, output, report, printed or reported or bool(_UNITTEST_RAN.search(text)))
    if isinstance(report, Report) and not report.ran and verdict.reward:
        return replace(unsure, said=f"{said} But no test ran in its report, so that does not count.", report=report)
    if verdict.reward or printed or reported:
        return replace(verdict, complaints=complaints)
    return replace(unsure, rewards=rewards, said=said, report=report)


def _complaints(output: str, instruction: str, installs: Collection[str] = ()) -> frozenset[str]:
    def is_one(line: str) -> bool:
        if (module := _NO_MODULE.search(line)) and module[1].lower() in installs:
            return True
        missing = _NOT_FOUND.match(line)
        return not _is_named(missing[1], instruction) if missing else bool(_DOWNLOAD_FAILED.search(line))

    return frozenset(re.sub(r"\b\w*\d\w*", "", line[:_OUTPUT]) for line in output.splitlines() if is_one(line))


def _is_named(program: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(program)}(?![\w-])", text, re.IGNORECASE))


def last_words(ran: Ran, masked: Mapping[str, str] | None = None) -> str:
    text = ran.printed.strip()
    for name, value in (masked or {}).items():
        text = text.replace(value, f"${name}") if len(value) >= 8 else text
    return f"Its output ends:\n{text[-_OUTPUT:]}" if text else ""


def read_rewards(raw: bytes, *, json: bool) -> dict[str, float]:
    """Parse a reward file. Raises ValueError for anything but finite numbers."""
    if len(raw) > MAX_REWARD:
        raise ValueError("too long")
    text = raw.decode("utf-8-sig")
    found = orjson.loads(text) if json else {REWARD: float(text)}
    if not (isinstance(found, dict) and found):
        raise ValueError("no reward")
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in found.values()):
        raise ValueError("not a finite number")
    return {name: float(value) for name, value in found.items()}


async def _rewards(box: Box) -> tuple[dict[str, float], str]:
    for name, kind in (("reward.json", "an object of names and finite numbers"), ("reward.txt", "a finite number")):
        if (raw := await box.read(f"{LOGS}/{name}", MAX_REWARD + 1)) is None:
            continue
        try:
            rewards = read_rewards(raw, json=name.endswith(".json"))
        except ValueError:
            return {}, f"The verifier's {name} is not {kind}: {raw[:80].decode(errors='replace')!r}."
        shown = ", ".join(f"{name:.40} {value:.12g}" for name, value in list(rewards.items())[:_SHOWN_REWARDS])
        return rewards, f"The verifier gave {shown}."
    return {}, f"The verifier wrote no reward.txt or reward.json in {LOGS}."


async def _report(box: Box, given: str | None) -> Report | str:
    """The first that there is, unless no test ran in it and one did in another."""
    names, empty = (given,) if given else USUAL_REPORTS, None
    for name in names:
        if (raw := await box.read(f"{LOGS}/{name}", MAX_REPORT + 1)) is not None:
            try:
                report = await asyncio.to_thread(read_report, raw)
            except ReportError as error:
                return empty or f"The report {name} {error}."
            if report.ran:
                return report
            empty = empty or report
    return empty or f"There is no report ({', '.join(names)}) in {LOGS}."
