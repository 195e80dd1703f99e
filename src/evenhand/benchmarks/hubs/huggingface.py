"""hf://datasets/ORG/NAME[@REV][/PATH]: one split of a Hugging Face data set, as a table."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from pathspec import GitIgnoreSpec
from pydantic import BaseModel, TypeAdapter, ValidationError

from evenhand.benchmarks.hubs import hub_client
from evenhand.benchmarks.hubs.hub_client import Address, Listing
from evenhand.benchmarks.repos import instances, is_instances
from evenhand.benchmarks.tables import loading
from evenhand.inputs.text import MAX_BYTES
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark
from evenhand.records.errors import InputError, about, suggest
from evenhand.records.words import some

MAX_FILES = 1000
_TABLE = re.compile(r"(?i)\.(?:parquet|arrow|xlsx|(?:jsonl?|ndjson|csv|tsv)(?:\.gz)?)$")
_NOT_DATA = re.compile(r"(?:^|/)(?:\.|__|(?:config|dataset_infos?|dataset_dict|state)\.json$)")
_SHARD = re.compile(r"(?:^|/)(\w+?)-\d{5}-of-\d{5}[^/]*$")
# What tells the parts of one table apart. A year does not.
_PART = re.compile(r"\d{5}-of-\d{5}[^/]*|(?<![^/_-])0\d+(?=\.)")
# The words by which the `datasets` library tells a file's split.
_SPLIT_WORDS = {
    "test": "test|testing|eval|evaluation",
    "validation": "validation|valid|dev|val",
    "train": "train|training",
}
_DEFAULT = "default"

Splits = dict[str, list[str]]
"""The files of each split."""


class _DeclaredSplit(BaseModel):
    split: str | int
    path: str | list[str]


class _DeclaredSubset(BaseModel):
    config_name: str | int = _DEFAULT
    default: bool = False
    data_dir: str = ""
    data_files: str | list[str] | list[_DeclaredSplit] | None = None


def load(recipe: Recipe) -> Benchmark:
    path, note = fetch(recipe)
    if is_instances(path):
        return instances.from_file(path.stem, path, recipe, [note])
    found: Any = loading.load(recipe.model_copy(update={"benchmark": str(path)}))
    # The table is a stranger's, and must not send this machine's pictures to a provider.
    images = (image.source for problem in found.problems for image in problem.images)
    if own := next((source for source in images if not re.match("data:|https?://", source)), None):
        raise InputError(f"{recipe.benchmark} names a file on this machine as an image, {own}, so it is not run.")
    notes = (note, *(one.replace(str(path), path.name) for one in found.info.notes))
    benchmark: Benchmark = replace(found, info=found.info.model_copy(update={"notes": notes}))
    return benchmark


def anchored(recipe: Recipe) -> str:
    address = hub_client.parse(recipe.benchmark)
    return str(address._replace(revision=(hub_client.last_listing(address) or hub_client.listing(address)).commit))


def fetch(recipe: Recipe) -> tuple[Path, str]:
    """Return the table, which is a file or a folder of its parts, and a note that says where it is from."""
    address = hub_client.parse(recipe.benchmark)
    try:
        listing = hub_client.listing(address)
        files, chosen = choose_files(address, listing, recipe.subset, recipe.split)
        size = sum(listing.sizes[file] for file in files)
        if size > MAX_BYTES or len(files) > MAX_FILES:
            raise InputError(
                f"{address.repository}: {chosen} has {size / 2**20:,.0f} MiB in {len(files):,} files, and the limit is "
                f"{MAX_BYTES // 2**20} MiB in {MAX_FILES:,}. Add the path of one file, such as /{files[0]}."
            )
        table = hub_client.cache() / digest([listing.commit, files]) / address.repository.partition("/")[2]
        if len(files) == 1:
            table = table.with_name(table.name + _suffix(files[0]))
            places = [table]
        else:
            places = [table / f"part-{at:05}-of-{len(files):05}{_suffix(file)}" for at, file in enumerate(files)]
        for file, place in zip(files, places, strict=True):
            if not (place.is_file() and place.stat().st_size == listing.sizes[file]):
                hub_client.download(Address(address.repository, listing.commit, file), place)
    except OSError as error:
        raise InputError(f"Cannot keep {address} in {hub_client.cache()}: {error}. EVENHAND_HOME moves it.") from error
    return table, f"The table is {chosen} of {address.repository}, at commit {listing.commit}."


def choose_files(address: Address, listing: Listing, subset: str | None, split: str | None) -> tuple[list[str], str]:
    """Return the files that hold the table, and what to call them. A choice that is not plain is left to the user."""
    name, everything = address.repository, sorted(listing.sizes)
    tables = [file for file in everything if _TABLE.search(file) and not _NOT_DATA.search(file)]
    if not tables:
        script = " Its loading script is not run." if any(file.endswith(".py") for file in everything) else ""
        raise InputError(
            f"{name} holds no table, only {some(everything) or 'nothing'}.{script} "
            f"The Hub may have converted it: try hf://datasets/{name}@refs/convert/parquet."
        )
    if address.path:
        if subset:
            raise InputError("The address has a path, which takes the place of --subset. Leave one of them out.")
        files = [address.path] if address.path in tables else _matching(tables, [address.path])
        if not files:
            raise InputError(f"{name} has no table at '{address.path}'. Its tables: {some(tables)}.")
        if files == [address.path] or "*" in address.path:
            if split:
                raise InputError("The address names its files, which takes the place of --split. Leave one out.")
            return files, address.path
        splits, where, declared = _by_name(files), f" in {address.path}", False
    else:
        subsets, usual, declared = _subsets(name, listing, tables)
        with about("subset"):
            subset = _one_of(subsets, subset, usual, name, "subset")
        splits, where = subsets[subset], "" if subset == _DEFAULT else f" in the subset {subset}"
    with about("split"):
        split = _one_of(splits, split, ["test", "validation"], name, "split")
    if not (files := splits[split]):
        raise InputError(f"{name} has no table for the split {split}{where}. Its tables: {some(tables)}.")
    if not declared and len({_PART.sub("", file) for file in files}) > 1:
        raise InputError(
            f"{name} does not say which of its files belong together: {some(files)}. "
            "Add the path of one to the address, or a pattern such as /data/*.jsonl."
        )
    return files, f"the split {split}{where}"


def _subsets(name: str, listing: Listing, tables: list[str]) -> tuple[dict[str, Splits], list[str], bool]:
    """Return the subsets, those to take if none is asked for, and whether the data set's card declares them."""
    if not listing.configs:
        # A converted data set has SUBSET/SPLIT/0000.parquet.
        if not all(re.fullmatch(r"[^/]+/[^/]+/\d+\.parquet", file) for file in tables):
            return {_DEFAULT: _by_name(tables)}, [], False
        subsets: dict[str, Splits] = {}
        for file in tables:
            subset, split, _ = file.split("/")
            subsets.setdefault(subset, {}).setdefault(split, []).append(file)
        return subsets, [_DEFAULT], True
    try:
        declared = TypeAdapter(list[_DeclaredSubset]).validate_python(listing.configs)
    except ValidationError:
        raise InputError(
            f"The `configs` in the card of {name} cannot be read. Add a table's path to the address: {some(tables)}."
        ) from None
    usual = [str(one.config_name) for one in declared if one.default]
    return {str(one.config_name): _as_declared(one, tables) for one in declared}, [*usual, _DEFAULT], True


def _as_declared(subset: _DeclaredSubset, tables: list[str]) -> Splits:
    def files(patterns: str | list[str]) -> list[str]:
        listed = [patterns] if isinstance(patterns, str) else patterns
        return _matching(tables, [str(PurePosixPath(subset.data_dir, pattern)) for pattern in listed])

    if subset.data_files is None:
        return _by_name(files("**"))
    if named := [one for one in subset.data_files if isinstance(one, _DeclaredSplit)]:
        return {str(one.split): files(one.path) for one in named}
    return {"train": files(subset.data_files if isinstance(subset.data_files, str) else [*map(str, subset.data_files)])}


def _matching(files: list[str], patterns: list[str]) -> list[str]:
    found: dict[str, None] = {}
    for pattern in patterns:
        try:
            found |= dict.fromkeys(GitIgnoreSpec.from_lines([f"/{pattern}"]).match_files(files))
        except ValueError:
            raise InputError(f"'{pattern}' is not a path or a pattern.") from None
    return list(found)


def _by_name(files: list[str]) -> Splits:
    """Sort files into splits by their names. A split that is kept in two formats is read in one."""
    splits: Splits = {}
    for file in files:
        shard = _SHARD.search(file)
        named = (
            split for split, words in _SPLIT_WORDS.items() if re.search(rf"(?:^|[-._ /\d])(?:{words})[-._ /\d]", file)
        )
        splits.setdefault(shard[1] if shard and shard[1] != "data" else next(named, ""), []).append(file)
    others = splits.pop("", [])
    for split, own in (splits := splits or {"train": others}).items():
        stems = Counter(file.removesuffix(_suffix(file)) for file in own)
        best = {file.removesuffix(_suffix(file)): file for file in sorted(own, key=lambda f: f.endswith(".parquet"))}
        splits[split] = [best[stem] for stem in stems]
    return splits


def _one_of(known: Mapping[str, Any], asked: str | None, usual: Collection[str], name: str, what: str) -> str:
    if asked is not None and asked not in known:
        raise InputError(
            f"{name} has no {what} '{asked}'.{suggest(asked, known)} Its {what}s: {some(list(known), 60)}."
        )
    only = list(known) if len(known) == 1 else []
    if not (chosen := asked or next((one for one in (*only, *usual) if one in known), None)):
        raise InputError(f"{name} has several {what}s. Choose one with --{what}: {some(list(known), 60)}.")
    return chosen


def _suffix(file: str) -> str:
    return found[0] if (found := _TABLE.search(file)) else ""
