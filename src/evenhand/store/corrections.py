"""`corrections.jsonl`: every correction that was made to a run's verdicts, and every undoing, in order."""

from pathlib import Path

from pydantic import ValidationError

from evenhand.records.corrections import Correction
from evenhand.records.errors import InputError

CORRECTIONS = "corrections.jsonl"


def history(folder: Path) -> list[Correction]:
    """Read a run's corrections. A file that cannot be read gives no score, since it may have changed one."""
    path, found = folder / CORRECTIONS, []
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    for number, line in enumerate(lines, 1):
        try:
            found += [Correction.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            raise InputError(
                f"{path}, line {number}, is damaged, or was written by a newer Evenhand. "
                "Mend or remove that line, or remove the file to undo every correction."
            ) from None
    return found


def standing(folder: Path) -> dict[str, Correction]:
    """Return each unit's last correction, unless that was undone."""
    last = {one.unit: one for one in history(folder)}
    return {unit: one for unit, one in last.items() if one.passed is not None}
