"""Keeping a unit's progress in its box, and bringing a new box to the same point.

The relay's record gives a later try the model's replies again, so its agent repeats the same commands. That restores
packages and servers too. The journal then gives it their old results, which keeps its requests the same, and the saved
work folder puts right whatever came out differently.
"""

import asyncio
import hashlib
import posixpath
import re
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from evenhand.records.base import digest
from evenhand.records.box import Box
from evenhand.records.checkpoint import Checkpoint, PlanProgress, SavedFolder, ToolResultEntry
from evenhand.records.clock import awake
from evenhand.records.errors import LostSnapshotError, SandboxError, StoreError
from evenhand.records.unit import Try
from evenhand.runner.connection import AnyConnection, SessionHandle
from evenhand.sandbox.archives import members
from evenhand.store.snapshots import Snapshots

NOTICE = (
    "\n\n[The sandbox was restarted. Your commands so far were run again in a new one, and the work folder was "
    "restored. Background processes were started anew or are gone, and files outside the work folder may differ.]"
)
# Saving takes at most a twentieth of a unit's time, and never starts under a reply that comes at once.
_SHARE, _LEAST_PAUSE = 20, 0.2
_IN_BACKGROUND = re.compile(r"(?<![&>|<])&(?![&>])|\b(?:nohup|setsid|tmux|screen|service|daemon\w*)\b")
_CACHES = ("__pycache__",)
_OWNER = ".evenhand-checkpoint"


class Checkpoints:
    """One try's journal of tool results, and its saved work folder."""

    def __init__(
        self, run: AnyConnection, session: SessionHandle, unit: str, snapshots: Snapshots, last: Checkpoint | None
    ) -> None:
        self._run, self._session, self._unit, self._snapshots = run, session, unit, snapshots
        self.last = _if_intact(last, snapshots)
        self._box: Box | None = None
        self._entries: list[ToolResultEntry] = []
        self._position = last.start.position if last else 0
        self._owes_notice = self._stopped_at_rest = self._has_journal = False
        self._due = 0.0
        self._saving = False

    async def enter(self, box: Box) -> None:
        """Bring a new box to where the current step began."""
        if self._box:
            return
        self._box = box
        if self._session.try_number:
            self._entries = await self._run.read_journal(self._unit)
            self._has_journal = bool(self._entries)
        if self.last and self.last.start.archive:
            await _restore_work_folder(box, self._snapshots, self.last.start.archive)

    async def result(self, call: str, use: Callable[[], Awaitable[tuple[str, bool]]]) -> tuple[str, bool]:
        """Use a tool. If an earlier try made the same call, return the result that it had."""
        at, named = self._position, digest(call)
        old = next((entry for entry in self._entries[at : at + 1] if entry.call == named), None)
        if not old and self._entries[at:]:
            del self._entries[at:]
            await self._keep(latest=SavedFolder())
        entry = new = ToolResultEntry(at, named, *await use())
        self._position += 1
        if old:
            entry = old
            self._owes_notice |= old.text.removesuffix(NOTICE) != new.text or bool(_IN_BACKGROUND.search(call))
            await self._catch_up()
        # Not before the record ends, or the requests would differ from those in it.
        if self._owes_notice and not (old and (self._entries[at + 1 :] or (await self._session.delivered()).more)):
            self._owes_notice, entry = False, entry._replace(text=entry.text.removesuffix(NOTICE) + NOTICE)
        if entry != old:
            self._has_journal = True
            await self._run.write_journal(self._unit, entry)
        return entry.text, entry.failed

    @asynccontextmanager
    async def resting(self) -> AsyncIterator[None]:
        """Wrap a model's turn, in which no command runs and the work folder can be saved."""
        self._stopped_at_rest = True
        saving = asyncio.create_task(self._save_when_due())
        try:
            yield
        finally:
            began = awake()
            if not self._saving:
                saving.cancel()
            await asyncio.wait([saving])
            if (waited := awake() - began) > _LEAST_PAUSE / 10:
                self._session.refund_time(waited)
        self._stopped_at_rest = False

    async def save_if_stopped(self) -> None:
        """Save the work folder if the agent was stopped in a model's turn. Call it before its processes are ended."""
        if self._stopped_at_rest:
            self._stopped_at_rest = False
            await self._save()

    async def finish_step(self, walked: PlanProgress, snapshots: tuple[str, ...], began_with: str | None) -> None:
        """Record that a step of a plan is done, so that a later try begins after it."""
        assert self._box
        start = SavedFolder(
            archive=await _save_work_folder(self._box, self._snapshots, self._unit), position=self._position
        )
        latest = self.last.latest if self.last and self.last.latest.position > self._position else start
        replies = (await self._session.delivered()).replies
        await self._keep(
            walked=walked, start=start, latest=latest, replies=replies, snapshots=snapshots, began_with=began_with
        )

    async def tell_next_step(self) -> bool:
        """Whether the step that a plan continues with is told of the new sandbox. Not if it has replies on record."""
        assert self.last and self.last.walked
        if not self.last.walked.told and not (await self._session.delivered()).more:
            await self._keep(walked=self.last.walked.model_copy(update={"told": True}))
        self._owes_notice = not self.last.walked.told
        return self.last.walked.told

    async def clear(self) -> None:
        """Delete the journal and the saved folders, once the agent's finished work is on record."""
        self._snapshots.drop(self.last.own if self.last else ())
        if self._has_journal:
            await self._run.write_journal(self._unit, None)

    async def _catch_up(self) -> None:
        """Restore the saved work folder when the replay reaches the point at which it was saved."""
        saved = self.last.latest if self.last else None
        if self._box and saved and saved.archive and saved.position == self._position:
            began = awake()
            await _restore_work_folder(self._box, self._snapshots, saved.archive)
            self._session.refund_time(awake() - began)

    async def _save_when_due(self) -> None:
        await asyncio.sleep(max(self._due - awake(), _LEAST_PAUSE))
        began, self._saving = awake(), True
        try:
            await self._save()
        finally:
            self._saving, self._due = False, awake() + _SHARE * (awake() - began)

    async def _save(self) -> None:
        """Save the work folder. This decides nothing, so a failure only leaves an older copy in place."""
        box, saved = self._box, self.last.latest.position if self.last else 0
        if box and box.workdir != "/" and self._position > saved:
            with suppress(SandboxError, StoreError):
                archive = await _save_work_folder(box, self._snapshots, self._unit)
                await self._keep(latest=SavedFolder(archive=archive, position=self._position))

    async def _keep(self, **changes: object) -> None:
        before = self.last or Checkpoint()
        now = before.model_copy(update=changes)
        await self._run.save_try(self._unit, Try(number=self._session.try_number, checkpoint=now, carried=now.replies))
        self.last = now
        self._snapshots.drop(before.own - now.own)


async def _save_work_folder(box: Box, snapshots: Snapshots, unit: str) -> str:
    """Archive the work folder. The archive names its unit, so that no other unit shares it and it can be deleted."""
    with snapshots.draft() as tar:
        await box.archive([box.workdir], tar, exclude=_CACHES)
        await asyncio.to_thread(_sign, tar, unit)
        return await asyncio.to_thread(snapshots.keep, tar)


async def _restore_work_folder(box: Box, snapshots: Snapshots, archive: str) -> None:
    """Restore only what differs, which spares running servers and links that no archive can hold."""
    with snapshots.draft() as now, snapshots.draft() as changed:
        await box.archive([box.workdir], now, exclude=_CACHES)
        extra, any_changed = await asyncio.to_thread(_difference, snapshots.path(archive), now, changed)
        if extra:
            await box.remove(*extra)
        if any_changed:
            await box.restore(changed)


def _sign(tar: Path, unit: str) -> None:
    with tarfile.open(tar, "a") as file:
        file.addfile(tarfile.TarInfo(f"{_OWNER}-{hashlib.sha256(unit.encode()).hexdigest()[:16]}"))


def _contents(archive: Path) -> dict[str, object]:
    return {
        member.name: member.isdir() or (member.mode, member.linkname, file and hashlib.sha256(file.read()).digest())
        for member, file in members(archive)
        if not member.name.startswith(_OWNER)
    }


def _difference(saved: Path, now: Path, into: Path) -> tuple[list[str], bool]:
    """Writes the members to restore. Returns the paths to remove, and whether there are any such members."""
    wanted, found = _contents(saved), _contents(now)
    differing = {name for name, content in wanted.items() if found.get(name) != content}
    with tarfile.open(into, "w") as tar:
        for member, file in members(saved):
            if member.name in differing:
                tar.addfile(member, file)
    extra = [f"/{name}" for name in found if name not in wanted and wanted.get(posixpath.dirname(name)) is True]
    return extra, bool(differing)


def _if_intact(checkpoint: Checkpoint | None, snapshots: Snapshots) -> Checkpoint | None:
    """Return the checkpoint, unless one of its archives is lost."""
    with suppress(LostSnapshotError):
        snapshots.paths(checkpoint.archives if checkpoint else ())
        return checkpoint
    return None
