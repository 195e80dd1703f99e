"""What a worker is given of one arm: its settings, its files, and the images that the coordinator built."""

import asyncio
import os
import pickle
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from evenhand.cluster.transport import CHUNK
from evenhand.graders.functions import without_folder
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import allowed_variables, provider_keys
from evenhand.records.errors import InputError
from evenhand.records.key import Key
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Plan
from evenhand.runner.planning.windows import ServerWindows
from evenhand.sandbox.docker.host import Docker
from evenhand.sandbox.docker.images import Built

MODULES = "modules"
"""The current folder of a worker's process, which holds the user's modules."""
Moved = Mapping[str, tuple[str, Path]]
"""For each option that names a file: a prefix such as `replay:`, and the file's path on a worker."""
_SHORTEST_KEY = 16


@dataclass(frozen=True)
class ArmSettings:
    """All that a worker needs to plan the arm for itself. It holds no API key."""

    recipe: Recipe
    moved: Moved
    models: Sequence[Model]
    offers: ServerWindows
    variables: Mapping[str, str] = field(repr=False)
    """What `--allow-env` lets through."""
    images: Built

    def recipe_in(self, root: Path) -> Recipe:
        moved = {name: f"{prefix}{root / place}" for name, (prefix, place) in self.moved.items()}
        typed = {name: path if name in ("agent", "benchmark") else Path(path) for name, path in moved.items()}
        # A grader's module lies in the worker's current folder.
        graders = tuple(map(without_folder, self.recipe.graders))
        by_module = {"grader": graders} if graders != self.recipe.graders else {}
        return self.recipe.model_copy(update=typed | by_module)


class SharedArm:
    """An arm on the coordinator. Workers call its public methods."""

    def __init__(self, plan: Plan, moved: Moved, archive: IO[bytes], held: ExitStack) -> None:
        """`held` closes its files. They have no name, so a coordinator that is killed leaves none behind."""
        self.plan, self.key, self._archive, self._held = plan, plan.key, archive, held
        self.relay_port = 0
        self._docker = plan.sandbox if isinstance(plan.sandbox, Docker) else None
        self._images: IO[bytes] | None = None
        self._saving = asyncio.Lock()
        recipe, built = plan.recipe, self._docker.built if self._docker else {}
        if plan.sandbox and recipe.sandbox == "auto":
            recipe = recipe.model_copy(update={"sandbox": plan.sandbox.name})
        models = _without_api_keys(plan.models)
        self._settings = ArmSettings(recipe, moved, models, plan.offers, allowed_variables(recipe), built)
        if any(key in pickle.dumps(self._settings) for key in api_keys(plan)):
            raise InputError("An option holds a provider's API key, which would go to the workers.")

    def settings(self) -> ArmSettings:
        return self._settings

    def measured(self) -> tuple[list[Model], Key]:
        """Return the models and the comparison key after the trial calls, which measure context windows."""
        return _without_api_keys(self.plan.models), self.plan.key

    def files(self, start: int) -> bytes:
        return os.pread(self._archive.fileno(), CHUNK, start)

    async def images(self, start: int) -> bytes:
        """Return a piece of the images' archive, which is made only once a worker lacks one of them."""
        assert self._docker
        async with self._saving:
            if self._images is None:
                with tempfile.TemporaryDirectory(prefix="evenhand-images-") as scratch:
                    await self._docker.save(self._settings.images, saved := Path(scratch, "images.tar"))
                    self._images = self._held.enter_context(saved.open("rb"))
        return os.pread(self._images.fileno(), CHUNK, start)


def api_keys(plan: Plan) -> set[bytes]:
    """Return the secrets of every provider, used by this run or not. A short one is a local server's stand-in."""
    used = {secret for model in plan.models for secret in model.route.secrets if len(secret) >= _SHORTEST_KEY}
    return {os.fsencode(key) for key in used | provider_keys(plan.recipe)}


def _without_api_keys(models: Sequence[Model]) -> list[Model]:
    """Drop each route's API key, and the secrets that fill its provider's headers and query."""
    return [replace(model, route=replace(model.route, key=None, variables={})) for model in models]
