"""What the builder needs: its fields, its draft, saved recipes, and the checks before a launch."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Request
from pydantic import JsonValue
from starlette.concurrency import run_in_threadpool

from evenhand.inputs.experiments import read_options
from evenhand.inputs.recipes import RecipeFile
from evenhand.inputs.text import decode
from evenhand.records.base import Record
from evenhand.records.errors import EvenhandError, InputError, StoreError
from evenhand.store.folder import replacing
from evenhand.store.home import home
from evenhand.web import checks
from evenhand.web.errors import NotFoundError, Refusal, refusal
from evenhand.web.form import FIELDS, Field
from evenhand.web.launch import Launch, as_typed, orders, require_no_key
from evenhand.web.site import Here

router = APIRouter(tags=["builder"])
Values = dict[str, JsonValue]
_NAME = re.compile(r"\w[\w .+-]{0,59}")
_FILE = {"type": "string", "format": "binary", "description": "A TOML file, as it was saved."}
_TOML = {"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _FILE}}}}


class Review(Record):
    jobs: tuple[checks.Reviewed, ...]
    refusal: Refusal | None
    """The first reason why it cannot be launched."""


class Saved(Record):
    name: str
    path: str
    """`evenhand run` takes it."""


@router.get("/fields")
def list_fields() -> list[Field]:
    return list(FIELDS.values())


@router.get("/draft")
def get_draft(site: Here) -> Values:
    return site.jobs.draft()


@router.put("/draft")
def put_draft(site: Here, values: Annotated[Values, Body()]) -> Values:
    """It need not be valid yet. What may be a key is left out."""
    kept: Values = {}
    for name in values.keys() & FIELDS.keys():
        with suppress(InputError):
            require_no_key({name: values[name]})
            kept[name] = values[name]
    site.jobs.put_draft(kept)
    return kept


@router.post("/prices")
def check_prices(asked: Launch) -> checks.Prices:
    """For exactly the models that this launch would call. What is wrong with it is the answer's `refusal`."""
    try:
        return checks.prices(orders(asked))
    except EvenhandError as error:
        return checks.Prices(models=(), refusal=refusal(error))


@router.post("/review")
async def review(site: Here, asked: Launch) -> Review:
    """Each job's caps, forecast and preflight. It spends nothing, but builds any images that are missing."""

    try:
        every = await run_in_threadpool(orders, asked)
    except InputError as error:
        return Review(jobs=(), refusal=refusal(error))
    jobs = await site.preflights.review(every)
    return Review(jobs=tuple(jobs), refusal=next((job.refusal for job in jobs if job.refusal), None))


@router.get("/recipes")
def list_recipes() -> list[Saved]:
    paths = sorted((home() / "recipes").glob("*.toml"))
    return [Saved(name=path.stem, path=str(path)) for path in paths if _NAME.fullmatch(path.stem)]


@router.post("/recipes/read", openapi_extra=_TOML)
async def read_recipe(request: Request) -> Values:
    """A recipe's file, as the builder's values. Its relative paths count from the server's folder."""
    name = Path("The recipe")
    return _values(RecipeFile(name, decode(await request.body(), name)))


@router.get("/recipes/{name}")
def get_recipe(name: str) -> Values:
    return _values(RecipeFile(_existing(name)))


@router.put("/recipes/{name}")
def save_recipe(name: str, asked: Launch) -> Saved:
    path, every = _path(name), orders(asked.model_copy(update={"separately": False}))
    if len(every) > 1:
        error = InputError("A recipe has one benchmark. Save one for each.")
        error.option = "benchmark"
        raise error
    try:
        path.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot write {path.parent}: {error.strerror}.") from error
    with replacing(path) as file:
        file.write(every[0].toml.encode())
    return Saved(name=name, path=str(path))


@router.delete("/recipes/{name}", status_code=204)
def delete_recipe(name: str) -> None:
    _existing(name).unlink(missing_ok=True)


def _values(file: RecipeFile) -> Values:
    options = read_options(file)
    for table in (options, *options.get("arms", ())):
        require_no_key(table)
    return {name: value for name, value in as_typed(options).items() if name != "out"}


def _path(name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise InputError("A recipe's name has 1 to 60 letters, digits, spaces, dots and dashes.")
    return home() / "recipes" / f"{name}.toml"


def _existing(name: str) -> Path:
    if _NAME.fullmatch(name) and _path(name).is_file():
        return _path(name)
    raise NotFoundError(f"There is no saved recipe {name!r:.80}.")
