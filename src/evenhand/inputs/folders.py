"""A folder of tables, as one table."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from evenhand.inputs.compact import CompactList
from evenhand.inputs.rows import Row, Table, check_size
from evenhand.records.errors import InputError
from evenhand.records.words import counted, some

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".parquet", ".arrow", ".feather")
FILE_COLUMN = "file"
MAX_FILES, MAX_DEPTH = 10_000, 3
# What Hugging Face saves beside a data set.
_NOT_TABLES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_OF_A_TASK = {"task.toml", "task.yaml", "instruction.md", "dataset.toml", "test.sh", "solve.sh"}
_SHARD = re.compile(r"[-_]\d+-of-\d+(?:-[0-9a-f]+)?$")
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?=[/.]|-\d)")


def tables_in(folder: Path) -> list[Path]:
    """The table files in a folder and below it, in order. A folder that holds a task has none."""
    found = []
    for inside, names in _walk(folder):
        if _OF_A_TASK.intersection(name.lower().removesuffix(".txt") for name in names):
            return []
        wanted = (name for name in names if name.lower().removesuffix(".gz").endswith(SUFFIXES))
        found += [inside / name for name in wanted if name not in _NOT_TABLES and not name.startswith((".", "~$"))]
        if len(found) > MAX_FILES:
            raise InputError(f"{folder} holds more tables than the limit of {MAX_FILES:,}.")
    return sorted(found)


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    for inside, inner, names in os.walk(folder := folder.expanduser()):
        is_run, depth = "run.sqlite" in names or "experiment.json" in names, len(Path(inside).relative_to(folder).parts)
        inner[:] = [] if is_run or depth >= MAX_DEPTH else [name for name in inner if not name.startswith((".", "__"))]
        yield Path(inside), [] if is_run else names


def read_folder(folder: Path, read: Callable[[Path], Table]) -> Table:
    """Read all the tables in a folder. If they are of several splits, only those of `test` are read."""
    if not (files := tables_in(folder)):
        raise InputError(
            f"{folder} holds no table. Give a file, or a folder with files that end in {some(SUFFIXES, 9)}."
        )
    splits = {file: _split_of(file.relative_to(folder.expanduser())) for file in files}
    named, notes = sorted({*splits.values()} - {""}), []
    if len(named) > 1:
        if "test" not in named:
            raise InputError(f"{folder} holds the splits {', '.join(named)}. Give the file or the folder of one.")
        files = [file for file in files if splits[file] == "test"]
        notes.append(f"{folder} holds the splits {', '.join(named)}. Only test was read.")
    table = read_together(files, read, folder)
    return replace(table, notes=(*notes, *table.notes))


def _split_of(path: Path) -> str:
    found = _SPLIT.findall(path.as_posix().lower())
    return str(found[-1]) if found else ""


def read_together(files: Sequence[Path], read: Callable[[Path], Table], folder: Path) -> Table:
    """Join tables that have the same roles. Unless all are shards of one, the column `file` names each row's."""
    tables = [read(file) for file in files]
    first, names = tables[0], [_name(file.relative_to(folder.expanduser())) for file in files]
    if len(tables) == 1:
        return first
    spelt = {name: written for table in tables for name, written in table.spelt.items()}
    named = len(set(names)) > 1 and FILE_COLUMN not in spelt
    rows, roles = CompactList[Row](), dict[str, str]()
    for table, file, name in zip(tables, files, names, strict=True):
        for role, column in table.roles.items():
            if roles.setdefault(role, column) != column:
                raise InputError(
                    f"{table.source} has its {role} in '{column}', and an earlier table of the folder in "
                    f"'{roles[role]}'. Name the columns alike, or run the tables apart."
                )
        for row in table.rows:
            rows.append(Row(row.line, row.cells | {FILE_COLUMN: name} if named else row.cells, str(file)))
        check_size(len(rows), len(spelt), str(folder))
    spelt |= {FILE_COLUMN: FILE_COLUMN} if named else {}
    notes = (f"{folder}: {counted(len(files), 'file')} read as one table.", *(n for t in tables for n in t.notes[:1]))
    separator = ";" if any(table.separator == ";" for table in tables) else first.separator
    return Table(str(folder), tuple(spelt), roles, rows, separator, first.counts, notes[:5], spelt)


def _name(path: Path) -> str:
    return _SHARD.sub("", Path(path.as_posix().removesuffix(".gz")).with_suffix("").as_posix())
