"""What has changed in a container since its box opened."""

import posixpath
from collections.abc import Sequence

from evenhand.sandbox.docker.files import ONE_BY_ONE, Files
from evenhand.sandbox.inside.files import parents, topmost


class Changes:
    """The engine compares with the image, and does not look into volumes.

    So volumes, and whatever already differed from the image at the opening, are compared by content.
    """

    def __init__(self, files: Files, workdir: str, home: str, most: int, made: Sequence[str]) -> None:
        self._files, self._home, self._most = files, home, most
        self._holders = {workdir, *made, *(parent for name in (workdir, *files.mounts) for parent in parents(name))}
        """The engine, or Evenhand, makes these folders if the image lacks them."""
        self._first: dict[str, str] = {}
        self._watched: list[str] = []
        self.before: dict[str, object] = {}
        """The fingerprints of what is compared by content, at the opening."""

    async def remember(self, written: Sequence[str], *, only: bool) -> None:
        """Record the files as they are before the agent starts.

        `only` says that nothing else has been written, which spares the engine a walk through the whole image.
        """
        self._first = {} if only else await self._files.differences()
        self._watched = topmost([*written, *await self._written(self._first)])
        self.before = await self._files.fingerprints(self._watched, self._most)

    async def since(self, all_differences: dict[str, str]) -> list[str]:
        watched = set(self._watched)
        differences = {n: k for n, k in all_differences.items() if watched.isdisjoint([n, *parents(n)])}
        now = await self._files.fingerprints(self._watched, self._most)
        found = [name for name in now if now[name] != self.before.get(name)]
        lost = [name for name, kind in differences.items() if kind == "D" and self._first.get(name) != "D"]
        lost += self.before.keys() - now.keys()
        # A folder that has lost an entry has been altered. The root is too much to name for that.
        found += [posixpath.dirname(name) or name for name in topmost(lost) if self._counts(name)]
        return topmost(filter(self._counts, [*filter(None, found), *await self._written(differences)]))

    def _counts(self, name: str) -> bool:
        return self._files.own(name) and self._home not in (name, *parents(name))

    async def _written(self, differences: dict[str, str]) -> list[str]:
        """The engine calls a folder changed for whatever has happened below it."""
        above = {posixpath.dirname(name) for name in differences}
        kinds = {n: kind for n, kind in differences.items() if self._counts(n) and n not in self._holders}
        ends = [name for name, kind in kinds.items() if kind == "C" and name not in above]
        if len(ends) <= ONE_BY_ONE:
            ends = [name for name in ends if await self._files.look(name) == "other"]
        return [*ends, *(name for name, kind in kinds.items() if kind == "A")]
