"""Recognising the files of other evaluation tools, and saying what to do with each."""

import json
import re
import shlex
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Any

from evenhand.inputs.objects import values
from evenhand.inputs.text import read_text
from evenhand.records.errors import InputError

_IMPORT = "Run `evenhand import {path} --out DIR`."
_AS_TABLE = "Write a table with a row for each attempt, of task_id and reward, and import that."
_HEAD, _LOOKED_AT = 2**16, 200
# One of these is in any JSON file that is recognised, so that no other is parsed twice.
_SIGNS = re.compile(
    r'"(?:eval|filtered_resps|configs|promptIdx|resolved_ids|patch_exists|no_generation|model_patch|prompts'
    r'|request_states|train_trial_index|testCases|final_report|spec)"'
)


class ToolFile(Enum):
    """What a file is, and what to do with it."""

    INSPECT_LOG = "an Inspect log", _IMPORT
    LM_EVAL_SAMPLES = "lm-eval's samples", _IMPORT
    LM_EVAL_RESULTS = "lm-eval's results", _IMPORT
    PROMPTFOO_RESULTS = "promptfoo's results", _IMPORT
    SWE_BENCH_REPORT = "a SWE-bench report", _IMPORT
    INSPECT_TASK = "an Inspect task", "Run it with `evenhand run inspect:{path}`, or import its log."
    LM_EVAL_TASK = (
        "an lm-eval task, which Evenhand cannot run",
        "Run lm-eval with --log_samples and --output_path, and `evenhand import` that folder. "
        "Or run the task's data set as hf://datasets/ORG/NAME, with --columns.",
    )
    PROMPTFOO_CONFIG = (
        "a promptfoo config, which Evenhand cannot run",
        "Run `promptfoo eval -c {path} -o results.json`, then `evenhand import results.json --out DIR`. "
        "Or put its tests in a table of questions and answers, and run that.",
    )
    PROMPTFOO_TESTS = (
        "a table of promptfoo's tests, whose assertions Evenhand cannot run",
        "If `__expected` holds plain answers, run it with --columns question=NAME,answer=__expected. "
        "Otherwise run promptfoo with `-o results.json`, and `evenhand import` that.",
    )
    PROMPTFOO_TABLE = (
        "promptfoo's table of results, which does not tell repeats from tests",
        "Write JSON with `promptfoo export eval latest -o results.json`, and `evenhand import` that.",
    )
    SWE_BENCH_PREDICTIONS = (
        "a file of SWE-bench predictions, which have not been graded",
        "Grade them with `evenhand run swe-bench-verified --agent replay:{path}`, or with swe-bench-lite.",
    )
    SWE_BENCH_SUMMARY = (
        "a summary for SWE-bench's leaderboard, which need not list the instances that failed",
        "Import the harness's MODEL.RUN_ID.json, or grade the predictions with --agent replay:FILE.",
    )
    SWE_BENCH_INSTANCE = (
        "SWE-bench's report on single instances. An empty patch gets none, so a score of such reports is too high",
        "Import MODEL.RUN_ID.json, which the harness writes at its end.",
    )
    OPENAI_EVAL = (
        "an eval of OpenAI Evals, which Evenhand cannot run",
        "Run its samples_jsonl, which is a table of `input` and `ideal`.",
    )
    OPENAI_EVALS_LOG = "a log of OpenAI Evals, which Evenhand cannot import", _AS_TABLE
    HELM = "HELM's results, which Evenhand cannot import", _AS_TABLE
    DEEPEVAL = "DeepEval's results, which Evenhand cannot import", _AS_TABLE

    def advice(self, path: Path) -> str:
        return f"{path} is {self.value[0]}. {self.value[1].format(path=shlex.quote(str(path)))}"


_BY_KEYS = {
    ToolFile.INSPECT_LOG: ("version", "eval", "plan"),
    ToolFile.LM_EVAL_SAMPLES: ("doc_id", "filtered_resps"),
    ToolFile.LM_EVAL_RESULTS: ("results", "configs", "versions"),
    ToolFile.PROMPTFOO_RESULTS: ("testIdx", "promptIdx", "success"),
    ToolFile.PROMPTFOO_CONFIG: ("prompts", "providers"),
    ToolFile.SWE_BENCH_REPORT: ("resolved_ids", "total_instances"),
    ToolFile.SWE_BENCH_SUMMARY: ("resolved", "no_generation"),
    ToolFile.SWE_BENCH_PREDICTIONS: ("instance_id", "model_patch"),
    ToolFile.HELM: ("adapter_spec", "request_states"),
    ToolFile.DEEPEVAL: ("testCases", "testPassed"),
}
_BY_TEXT = (
    (ToolFile.INSPECT_TASK, ".py", (r"(?m)^\s*(?:from|import) inspect_ai\b", r"(?m)^\s*@(?:\w+\.)?task\b")),
    (ToolFile.PROMPTFOO_CONFIG, ".yaml .yml", (r"(?m)^(?:providers|targets):", r"(?m)^(?:prompts|tests|redteam):")),
    (
        ToolFile.LM_EVAL_TASK,
        ".yaml .yml",
        (r'(?m)^"?(?:task|group)"?:', r"dataset_path|doc_to_text|metric_list|include"),
    ),
    (ToolFile.OPENAI_EVAL, ".yaml .yml", (r"class: *evals\.",)),
    (ToolFile.PROMPTFOO_TESTS, ".csv", (r"\A.*\b__expected\d*\b",)),
    (ToolFile.PROMPTFOO_TABLE, ".csv", (r"\bGrader Reason\b|\[(?:PASS|FAIL)\] ", r'(?:\A|,)"?\[[^\]\n]+\] ')),
)


def recognise(path: Path) -> ToolFile | None:
    """Tell which tool's file this is. None for any other, and for one that cannot be read."""
    with suppress(InputError, OSError, ValueError, zipfile.BadZipFile):
        if not path.is_file():
            return None
        if path.suffix.lower() == ".eval":
            return ToolFile.INSPECT_LOG
        if path.name.lower().startswith("promptfooconfig."):
            return ToolFile.PROMPTFOO_CONFIG
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return ToolFile.INSPECT_LOG if "_journal/start.json" in archive.namelist() else None
        text = read_text(path)
        if re.match(r'\s*(?:\[\s*)?\{\s*"', text):
            return _by_content(next(json_objects(text, path), {})) if _SIGNS.search(text) else None
        for kind, suffixes, patterns in _BY_TEXT:
            if path.suffix.lower() in suffixes.split() and all(re.search(one, text[:_HEAD]) for one in patterns):
                return kind
    return None


def json_objects(text: str, path: Path) -> Iterator[Any]:
    """Yield a file's one JSON object, or each in its list or on its lines."""
    for found in values(text, str(path), json.JSONDecoder()):
        yield from found.value if isinstance(found.value, list) else [found.value]


def _by_content(first: Any) -> ToolFile | None:
    if not isinstance(first, dict):
        return None
    if kind := next((kind for kind, keys in _BY_KEYS.items() if first.keys() >= {*keys}), None):
        return kind
    results, inner = first.get("results"), next(iter(first.values()), None)
    if any(isinstance(one, dict) and one.keys() >= {"results", "stats", "version"} for one in (first, results)):
        return ToolFile.PROMPTFOO_RESULTS
    if isinstance(inner, dict) and inner.keys() >= {"resolved", "patch_exists"}:
        return ToolFile.SWE_BENCH_INSTANCE
    if isinstance(inner, dict) and "model_patch" in inner:
        return ToolFile.SWE_BENCH_PREDICTIONS
    if isinstance(inner, dict) and "completion_fns" in inner:
        return ToolFile.OPENAI_EVALS_LOG
    return ToolFile.HELM if first.keys() >= {"train_trial_index", "stats"} else None


@contextmanager
def with_advice(path: Path) -> Iterator[None]:
    """If this file or folder is refused in the block, and is another tool's, say that instead."""
    try:
        yield
    except InputError as error:
        inside: list[Path] = []
        with suppress(OSError, ValueError):
            inside = sorted(islice(path.iterdir(), _LOOKED_AT)) if path.is_dir() else []
        # A folder of tasks or tables may have such a file beside them.
        if any(one.is_dir() for one in inside):
            raise
        for file in inside or [path]:
            if kind := recognise(file):
                # These are tables too, and may have been meant as one.
                table = kind in (ToolFile.PROMPTFOO_TESTS, ToolFile.SWE_BENCH_PREDICTIONS)
                raise InputError(kind.advice(file) + (f"\nRead as a table: {error}" if table else "")) from error
        raise
