"""Looking into results in a browser."""

from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

import evenhand
from evenhand.providers.scripted import Reply
from tests.analysis import planted
from tests.runs import asked, result_in
from tests.sizes import full_size
from tests.web.browsing import browsing, chromium
from tests.web.serving import MARKUP, held

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page():
    async with chromium() as found:
        yield found


def with_markup(request):
    return Reply(MARKUP, finish="length") if asked(request) == 1 and request.model == "bad" else planted.flawed(request)


@full_size
async def test_from_a_comparison_to_its_transcripts_and_on_to_a_correction(page, tmp_path):
    runs = [await planted.run(tmp_path, name, with_markup) for name in ("good", "bad")]
    async with held(tmp_path) as client, browsing(page, client) as tab:
        good, bad = [await client.id_of(run.folder) for run in runs]
        await tab.open(f"/compare?side={good}&side={bad}")
        await tab.sees("#why", "cut_off")
        await page.get_by_role("link", name="Read those attempts").click()
        await tab.sees(".attempt:nth-child(1)", "Passed", "0#0")
        await tab.sees(".attempt:nth-child(2)", "cut_off", "It may be 0, or else")
        await tab.sees(".pager", "1 of 5 problems")
        await page.wait_for_load_state()
        await page.keyboard.press("j")
        await tab.sees(".attempt:nth-child(2)", MARKUP)
        await tab.fits()

        await tab.open(f"/grid?side={good}&side={bad}&every=true")
        await tab.fits()
        for key in ("j", "j", "j", "k", "Enter"):
            await page.keyboard.press(key)
        await tab.sees(".pager", "2 of 14 disagreements")

        await tab.open(f"/explain?side={good}&side={bad}")
        await tab.sees("#gap", "+25.0", "+70.0")
        await tab.fits()
        await tab.press("link", "Run the misses again")
        await page.wait_for_url("**/new?failed_in=*")
        await expect(page.get_by_label("Only the misses of")).to_have_value(str(runs[1].folder))

        await tab.open(f"/runs/{bad}/search?reason=wrong_answer&tag=parity%3Deven&grep=answer+IS")
        await tab.sees("main", "1 unit found")
        await tab.fits()
        await tab.press("link", "12#0")
        await page.get_by_text("Correct this verdict").click()
        await page.get_by_label("Why it should have passed").fill(MARKUP)
        await tab.press("button", "Count it as a pass")
        await tab.sees("#correction", MARKUP, "The grader's verdict was failed")
        assert result_in(runs[1].folder)["score"]["pass_rate"] == 0.35
        assert (await client.get("/explain", side=bad))["sides"][0]["misses"] == 13
        await tab.press("button", "Undo the correction")
        await tab.sees("#correct", "Correct this verdict")

        await tab.open(f"/runs/{bad}/questions")
        await tab.fill("Question", "Did it give up?")
        await tab.fill("Model", "scripted/good")
        await tab.press("button", "Ask")
        await tab.sees(".findings", "20 unclear", "They change no score")
        await tab.fits()

        await tab.open("/history")
        await tab.sees("main", "tagged over time", "model: ")
        assert await page.locator(".over-time .point").count() == 4
        await tab.fits()
        assert await page.evaluate("window.ran") is None


@full_size
async def test_an_experiment_is_regraded_from_its_page_and_a_board_shows_corrections(page, tmp_path):
    whole = await planted.experiment(tmp_path, "runs/both")
    evenhand.override(whole.folder, "bad/13#0", passed=True, reason="why")
    (table := tmp_path / "tagged.csv").write_text(table.read_text().replace("now,12,", "now,1012,"))
    async with held(tmp_path, jobs=1) as client, browsing(page, client) as tab:
        bad = await client.id_of(whole.folder / "bad")
        await tab.open(f"/experiments/{(await client.get(f'/runs/{bad}'))['experiment']}")
        await tab.press("button", "Regrade")
        await page.wait_for_url("**/jobs/1")
        job = await client.job_when({"id": 1})
        assert job["state"] == "done", job["detail"]
        result = result_in(Path(job["folder"]) / "bad")
        assert (result["score"]["pass_rate"], result["corrections"]["pass_rate_without"]) == (0.4, 0.35)

        # A regrade takes its source's place on a board, which says if they were corrected differently since.
        job = await client.job_when(
            await client.api("POST", f"/runs/{await client.id_of(Path(job['folder']) / 'bad')}/regrade")
        )
        evenhand.override(Path(job["folder"]), "18", passed=False, reason="why")
        await tab.open(f"/leaderboard/{job['run']}")
        await tab.sees("main", "corrected verdict", "Their corrections differ")
        await tab.fits()
