"""Finding the one log that a path means, and the reader for it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from evenhand.exchange.imported import LISTED, ImportedResults
from evenhand.exchange.logs import inspect_log, lm_eval, promptfoo, swe_bench
from evenhand.exchange.logs.common import Asked
from evenhand.inputs.other_tools import ToolFile, recognise
from evenhand.records.errors import InputError

MAX_DEPTH, MAX_FILES = 2, 2000
Reader = Callable[[Path, Asked], ImportedResults]
READERS: dict[ToolFile | None, Reader] = {
    ToolFile.INSPECT_LOG: inspect_log.read,
    ToolFile.LM_EVAL_SAMPLES: lm_eval.read,
    ToolFile.LM_EVAL_RESULTS: lm_eval.read,
    ToolFile.PROMPTFOO_RESULTS: promptfoo.read,
    ToolFile.SWE_BENCH_REPORT: swe_bench.read,
}


def find_log(source: Path) -> tuple[Path, Reader] | None:
    """Return the log that is this file, or is in this folder. None if there is none."""
    if not source.is_dir():
        return (source, READERS[kind]) if (kind := recognise(source)) in READERS else None
    files = list(_candidates(source))
    if len(files) > MAX_FILES:
        raise InputError(f"{source} has more than {MAX_FILES:,} files that may be logs. Give one of them.")
    # An instance's report, and a task's samples, are parts of a run that has a file of its own.
    dates = {(file.parent, found[1]) for file in files if (found := lm_eval.RESULTS.fullmatch(file.name))}
    parts = {f for f in files if (found := lm_eval.SAMPLES.fullmatch(f.name)) and (f.parent, found[2]) in dates}
    reports = {file for file in files if file.name == "report.json" and "__" in file.parent.name}
    logs = {
        file: kind
        for file in files
        if file not in parts and file not in reports and (kind := recognise(file)) in READERS
    }
    if len(logs) > 1:
        listed = "".join(f"\n  {log}" for log in list(logs)[:LISTED]) + ("\n  ..." if len(logs) > LISTED else "")
        raise InputError(f"{source} holds {len(logs):,} logs, which are never mixed. Import one at a time:{listed}")
    if not logs and reports and recognise(min(reports)) is ToolFile.SWE_BENCH_INSTANCE:
        raise InputError(ToolFile.SWE_BENCH_INSTANCE.advice(min(reports)))
    return next(((log, READERS[kind]) for log, kind in logs.items()), None)


def _candidates(folder: Path) -> Iterator[Path]:
    for inside, inner, names in os.walk(folder):
        deeper = len(Path(inside).relative_to(folder).parts) < MAX_DEPTH
        inner[:] = sorted(name for name in inner if deeper and not name.startswith((".", "__")))
        logs = (name for name in names if name.lower().removesuffix(".gz").endswith((".eval", ".json", ".jsonl")))
        yield from (Path(inside, name) for name in sorted(logs) if not name.startswith("."))
