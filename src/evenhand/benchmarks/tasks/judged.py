"""A task's judged checks: the files that each names, taken from the last snapshot and put to the panel."""

import asyncio
from pathlib import Path

from evenhand.benchmarks.tasks import snapshot
from evenhand.benchmarks.tasks.config import JudgedCheck
from evenhand.graders.judging import MAX_ANSWER, ask_judges
from evenhand.records.benchmark import Grading
from evenhand.records.check import Finding, Status


async def judge_files(check: JudgedCheck, instruction: str, archive: Path | None, grading: Grading) -> Finding:
    """Have the judges decide a check from files in a snapshot.

    `archive` is None if the task's last step was not reached.
    """
    if archive is None:
        return Finding(check=check.id, status=Status.NOT_ATTEMPTED, detail="The last step was not reached.")
    files = await asyncio.to_thread(snapshot.read_files, archive, check.files, MAX_ANSWER)
    if files is None:
        detail = f"Its files have more than the limit of {MAX_ANSWER:,} bytes."
        return Finding(check=check.id, status=Status.FAIL, detail=detail)
    if not any(content.strip() for content in files.values()):
        return Finding(
            check=check.id, status=Status.FAIL, detail=f"The agent left nothing in {', '.join(check.files)}."
        )
    answer = "\n\n".join(f"File {name}:\n{content.decode(errors='replace')}" for name, content in files.items())
    return await ask_judges(
        grading, check.id, question=instruction, answer=answer, reference=check.reference, rubric=check.rubric
    )
