import asyncio
import sqlite3
from contextlib import closing

import evenhand
from evenhand.providers.scripted import ScriptedProvider
from evenhand.runner.sitting import sitting
from evenhand.store import seal
from tests.runs import asked, recipe, right, until


async def test_a_busy_runs_log_is_moved_to_the_database_before_it_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(sitting, "_UNITS_A_CHECKPOINT", 5)
    database, released = tmp_path / "run" / "run.sqlite", asyncio.Event()

    async def script(request):
        if asked(request) == 5:
            await released.wait()
        return right(request)

    def tries_without_the_log():
        try:
            with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as db:
                return db.execute("SELECT count(*) FROM tries").fetchone()[0]
        except sqlite3.DatabaseError:
            return 0

    async with ScriptedProvider(script) as provider:
        running = asyncio.create_task(evenhand.run(recipe(tmp_path, provider, rows=6)))
        await until(lambda: tries_without_the_log() == 5)
        released.set()
        assert (await running).result.score.pass_rate == 1
    assert seal.holds(database)
