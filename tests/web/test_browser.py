"""The app in real Chromium."""

import asyncio
import re
import shutil
from decimal import Decimal

import pytest
import pytest_asyncio
from playwright.async_api import expect

import evenhand
from evenhand.providers.registry import Registry
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.results.run import publish
from evenhand.web.launch import JobSpec
from tests.real_parts import public_data
from tests.runs import asked, outcomes, recipe, right, table, until
from tests.sandboxes import opened
from tests.sizes import full_size
from tests.web.browsing import browsing, chromium
from tests.web.serving import MARKUP, command, held, launched

pytestmark = [pytest.mark.asyncio(loop_scope="module"), full_size]
KEY = "sk-0123456789abcdefghijklmnopqrstuv"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page():
    async with chromium() as found:
        yield found


@pytest_asyncio.fixture(loop_scope="module")
async def tab(page, tmp_path):
    """Signed in to a server that starts no job."""
    async with held(tmp_path) as client, browsing(page, client) as found:
        yield found


def knows(request):
    """The model `3` answers the first three questions."""
    return right(request) if asked(request) < int(request.model) else Reply(text="no idea")


async def made(tab, tmp_path, provider, name, rows=4, **more):
    run = await evenhand.run(recipe(tmp_path, provider, rows, out=tmp_path / "runs" / name, **more))
    return await tab.client.id_of(run.folder)


def imported(tmp_path, name, passes, **more):
    path = tmp_path / f"{name}.csv"
    path.write_text("task_id,trial,reward\n" + "".join(f"{n},0,{int(n < passes)}\n" for n in range(4)))
    return evenhand.import_results(path, tmp_path / "runs" / name, **more).folder


async def test_a_new_user_signs_in_by_the_link_and_launches_reads_compares_and_cancels(page, tmp_path):
    gate = asyncio.Event()
    questions = table(tmp_path, 8, padding=dict.fromkeys((5, 6, 7), "long " * 12_000))

    async def script(request):
        if asked(request) == 4 or request.model == "slow":
            await gate.wait()
        return right(request) if request.model == "good" else Reply(text="no idea")

    async with (
        ScriptedProvider(script, key=KEY, models=["good", "poor", "slow"]) as provider,
        command(tmp_path) as client,
        browsing(page, client, signed_in=False) as tab,
    ):
        await tab.open("/new")
        await tab.sees("h1", "Sign in")
        await tab.fits()
        job = {"benchmark": "warmup", "agent": "command:true"}
        assert (await page.context.request.post(f"{client.url}/api/v1/jobs", data=job)).status == 401
        await page.goto(client.link)
        assert page.url == f"{client.url}/"

        await tab.press("link", "Providers")
        form = page.locator("form", has_text="Add a provider")
        for label, text in {"Name": "mine", "URL": provider.url, "API key": KEY}.items():
            await form.get_by_label(label, exact=True).fill(text)
        await page.keyboard.press("Enter")
        await tab.sees("#provider-mine output", "Saved")
        await tab.sees("#provider-vllm summary", "Local")
        await page.locator("#provider-mine").get_by_role("button", name="Test").press("Enter")
        await tab.sees("#provider-mine output", "good, poor")
        assert KEY not in await page.content()

        await tab.press("link", "New run")
        await page.get_by_label("Or upload a table").set_input_files(questions)
        await tab.sees("#tables", "How the table “questions” was read", "Problems8", "Say 3")
        await tab.fits()
        await tab.press("link", "Next: Agent")
        await tab.press("link", "Next: Models")
        await tab.fill("Model", "mine/good")
        await expect(page.locator("#models option", has_text="mine/poor")).to_have_count(1)
        await tab.press("link", "Next: Limits")
        await tab.fill("Spending cap (USD)", "2")
        await tab.fill("Spending cap per problem (USD)", "0.02")
        await tab.sees("#problem", "there is none for mine/good.")
        assert "--" not in await tab.text("#problem")
        await tab.fits()
        await tab.press("link", "Models › Prices")
        await page.keyboard.type("2")
        await tab.fill("Output: mine/good", "10")
        await tab.sees(".price", "$2 in, $10 out")
        await tab.fits()
        await tab.press("link", "Review")
        said = ("Preflight passed", "key is accepted", "$2 (strict)", "$0.02", "Worst case", "--max-usd-per-unit 0.02")
        await tab.sees("#reviewed", *said, "mine/good: $2 in, $10 out")
        await tab.fits()
        await tab.press("button", "Launch")

        await expect(page.get_by_role("link", name="4#0: Agent at work")).to_be_visible()
        await expect(page.get_by_role("link", name=": Passed")).to_have_count(4)
        gate.set()
        await expect(page.get_by_role("link", name=": Ended by the cap per problem")).to_have_count(3)
        await tab.press("link", "Read the result")
        await tab.sees(".figure b", "62.5%")
        await tab.sees("#spending", "mine/good: $2 in, $10 out")
        await tab.fits()
        await tab.press("link", "The units that reached their cap")
        await expect(page.locator("tbody tr")).to_have_count(3)
        await tab.press("link", "6#0")
        await tab.sees(".stages", "ended by the cap per problem")
        await tab.sees("#calls", "Refused: the cap per problem")

        options = {"benchmark": str(questions), "model": "mine/poor", "price": "2,10"}
        await evenhand.run(evenhand.Recipe(**options, out=tmp_path / "elsewhere"))
        await tab.open("/")
        for model in ("mine/good", "mine/poor"):
            await tab.press("button", "Compare the ticked")
            await tab.sees("#too-few", "Tick two or more")
            await page.get_by_role("checkbox", name=model).press("Space")
        await tab.press("button", "Compare the ticked")
        await tab.sees("#refusal tbody tr", "Spending cap per problem", "A none", "B 0.02", "Allow budget mismatch")
        await tab.fits()
        await page.get_by_label("Allow budget mismatch").press("Space")
        await tab.press("button", "Compare")
        await tab.sees(".verdict", "B (mine/good) is better")
        await tab.sees("main .banner.warning", "Budget mismatch: “Spending cap per problem (USD)” is none for A")
        async with page.expect_download() as saved:
            await tab.press("link", "Summary (Markdown)")
        assert "B (mine/good) is better" in (await (await saved.value).path()).read_text()

        gate.clear()
        before = len(provider.requests)
        (job,) = await client.launch(**options | {"model": "mine/slow", "concurrency": 2})
        await until(lambda: len(provider.requests) == before + 2)
        await tab.open(f"/jobs/{job['id']}")
        await tab.press("button", "Cancel")
        await tab.sees("main", "Waiting for 2 calls in flight.", "2 running", "It is being cancelled.")
        await tab.fits()
        await tab.open("/jobs")
        await tab.sees("tbody", "Waiting for 2 calls in flight.")
        await tab.fits()
        page.once("dialog", lambda dialog: dialog.accept())
        await tab.press("button", "Stop now")
        await tab.sees("main", "stopped without waiting for its calls")
        gate.set()


async def test_signing_out_ends_the_session_in_every_tab(tab, page):
    await tab.client.launch(benchmark="warmup", agent="nothing")
    (cookie,) = await page.context.cookies()
    thief = tab.client.stranger(cookie=f"{cookie['name']}={cookie['value']}")
    # By another's copy of the cookie, so that only the server can tell this tab.
    await tab.open("/jobs")
    await tab.fits()
    await thief.api("DELETE", "/session")
    await page.wait_for_url("**/login?next=%2Fjobs")

    await tab.fill("Token", tab.client.token)
    await tab.press("button", "Sign in")
    await tab.sees("h1", "Queue")
    (cookie,) = await page.context.cookies()
    thief = tab.client.stranger(cookie=f"{cookie['name']}={cookie['value']}")
    assert (await thief.send("GET", "/api/v1/providers")).status == 200
    await tab.press("button", "Sign out")
    await page.wait_for_url("**/login")
    assert (await thief.send("GET", "/api/v1/providers")).status == 401
    assert (await thief.send("POST", "/api/v1/jobs", {"benchmark": "warmup", "agent": "nothing"})).status == 401


async def test_a_price_stays_with_its_model_and_has_a_field_for_each_rate(tab, page, tmp_path):
    async with ScriptedProvider(lambda request: right(request, output_tokens=1000)) as provider:
        await tab.client.api("POST", "/providers", {"name": "mine", "url": provider.url})
        draft = {"benchmark": [str(table(tmp_path, 20))], "model": ["mine/free"], "price": "0,0", "max_usd": "0.05"}
        await tab.client.api("PUT", "/draft", draft)
        await tab.open("/new#models")
        await tab.sees(".price", "mine/free", "$0 in, $0 out")

        await tab.fill("Model", "mine/paid")
        await tab.sees("#problem", "there is none for mine/paid")
        await expect(page.get_by_label("Input: mine/paid")).to_have_value("")
        await tab.fill("Input: mine/paid", "0,15")
        await tab.fill("Output: mine/paid", "0,60")
        await tab.sees("#problem", "with a decimal point")
        await tab.fill("Input: mine/paid", "2")
        await tab.fill("Output: mine/paid", "10")
        await tab.sees(".price", "$2 in, $10 out")

        await tab.press("button", "Add another: Model")
        await tab.fill("Model 2", "mine/cheap")
        await tab.sees("#problem", "there is none for mine/cheap")
        await tab.fill("Input: mine/cheap", "0.15")
        await tab.fill("Output: mine/cheap", "0.60")
        await tab.sees(".price:nth-child(2)", "$0.15 in, $0.6 out")
        await tab.press("link", "Limits")
        await expect(page.get_by_label("Attempts per problem")).to_have_attribute("placeholder", "5")
        await page.get_by_label("Spending cap (USD)").fill("0.10")
        await page.reload()
        await tab.press("link", "Review")
        await tab.sees("#reviewed", "$0.1 (strict)", "mine/paid: $2 in, $10 out", "mine/cheap: $0.15 in, $0.6 out")
        await tab.press("button", "Launch")
        await tab.sees("h1", "Queued")

        options = (await tab.client.get("/jobs/1"))["options"]
        assert options["prices"].keys() == {"mine/paid", "mine/cheap"} and "price" not in options
        done = await evenhand.experiment(JobSpec(options).design(tmp_path / "run"))
    paid = sum(cost for request, cost in provider.bills if request.model == "paid")
    assert 0 < paid == done.arms["mine-paid"].result.budget.spent_usd <= Decimal("0.1")


async def test_review_catches_a_wrong_key_and_an_unlisted_model_and_the_keyboard_alone_goes_on(tab, page):
    async def reach(*steps):
        for name, keys in steps:
            await tab.tab_to(name)
            await page.keyboard.type(keys)
            if name.startswith("Next: "):
                await expect(page.locator("h2:focus")).to_have_text(name.removeprefix("Next: "))

    async with ScriptedProvider(right, key=KEY, models=["good"]) as provider:
        for name, key in (("mine", KEY), ("stale", f"{KEY}x")):
            await tab.client.api("POST", "/providers", {"name": name, "url": provider.url, "key": key})
        await tab.open("/")
        await reach(("New run", "\n"))
        await tab.sees("h2", "Benchmark")
        await reach(("Benchmark", ""), ("Benchmark", "warmup"), ("Next: Agent", "\n"), ("Next: Models", "\n"))
        await reach(("Model", "stale/good"), ("Add another: Model", "\nmine/god"))
        await reach(("Next: Limits", "\n"), ("Next: Review", "\n"))
        # More reviews than may run at once, each of which is left.
        for _ in range(4):
            await page.go_back()
            await page.go_forward()
        said = ("The stored API key was refused", "mine does not list the model god. Did you mean 'good'?")
        await tab.sees("#reviewed", "Preflight failed", *said)
        await expect(page.locator("#launch")).to_be_disabled()
        await tab.fits()
        await reach(("The list is wrong, and the provider serves this model with this API key", " "), ("Launch", "\n"))
        await tab.sees("h1", "Queued")
        await reach(("Cancel job 1", "\n"))
        await tab.sees("h1", "Cancelled")
    assert "Queue it again" in await tab.text() and "Resume" not in await tab.text()
    assert provider.requests == []


async def test_a_form_that_is_sent_before_the_scripts_load_takes_effect_and_puts_no_key_in_a_url(tab, page):
    arrives, urls = asyncio.Event(), []

    async def slowly(route):
        urls.append(route.request.url)
        if route.request.url.endswith("/app.js"):
            await arrives.wait()
        await route.continue_()

    async with await page.route("**/*", slowly):
        await page.goto(f"{tab.client.url}/providers", wait_until="commit")
        form = page.locator("form", has_text="Add a provider")
        for name, text in (("name", "mine"), ("url", "http://127.0.0.1:1/v1"), ("key", KEY)):
            await form.locator(f"[name={name}]").fill(text)
        await form.get_by_role("button", name="Add", exact=True).press("Enter")
        arrives.set()
        await page.wait_for_url(re.compile(r"\?"))
        assert [url for url in urls if KEY in url] == []
        await tab.sees("#provider-mine", "Saved.")


async def test_a_provider_keeps_its_order_of_protocols_and_its_prices(tab, page):
    def order():
        with Registry.open() as registry:
            return list(registry.get("mine").urls)

    async def save(button="Save"):
        async with page.expect_event("load"):
            await page.locator("#provider-mine").get_by_role("button", name=button, exact=True).press("Enter")

    url = "http://127.0.0.1:1/v1"
    await tab.client.api("POST", "/providers", {"name": "mine", "url": url})
    first, second, *rest = order()
    await tab.open("/providers#provider-mine")
    for text, then in (("", [second, *rest]), (url, [first, second, *rest])):
        await tab.fill(f"URL for {first}", text)
        await save()
        assert order() == then
    await tab.press("button", f"Move {second} up")
    await save()
    assert order() == [second, first, *rest]

    for label, text in {"Model's id": "org/m", "Input": "0.15", "Output": "0.6"}.items():
        await tab.fill(label, text)
    await save("Keep this price")
    await tab.sees(".kept", "org/m: $0.15 input, $0.6 output")
    await tab.fits()
    launch = {"benchmark": "warmup", "model": "mine/org/m"}
    assert (await tab.client.api("POST", "/prices", launch))["models"][0]["input_usd"] == "0.15"
    await save("Forget the price of org/m")
    assert (await tab.client.api("POST", "/prices", launch))["models"][0]["input_usd"] is None


async def test_a_regrade_replaces_only_its_source_and_its_units_are_shown_as_they_were(tab, page, tmp_path):
    async with ScriptedProvider(knows) as provider:
        once = await made(tab, tmp_path, provider, "once", model="3")
        await made(tab, tmp_path, provider, "often", model="3", k=10)
        for model in "14":
            await made(tab, tmp_path, provider, model, model=model)
        await made(tab, tmp_path, provider, "warm", model="3", temperature=0.7, max_tokens_per_unit=2_000_000)
    await tab.open(f"/leaderboard/{once}")
    ranks = page.locator(".card:not(#left-out) tbody tr")
    before = [re.sub(r"\b[A-C]\b", "", row).split() for row in await ranks.all_inner_texts()]
    again = await tab.client.id_of((await evenhand.regrade(tmp_path / "runs" / "once", out=tmp_path / "again")).folder)
    await page.reload()
    assert [re.sub(r"\b[A-C]\b", "", row).split() for row in await ranks.all_inner_texts()] == before
    await expect(ranks.nth(1)).to_contain_text("2 runs, 44 units")
    await tab.sees("#left-out", "A regrade of its attempts takes its place", "it differs in", "temperature")
    await expect(page.locator(".axes .point")).to_have_count(3)
    await tab.fits()
    await tab.open("/leaderboard")
    await tab.sees("tbody", "temperature 0.7", "2,000,000 tokens")
    await tab.fits()
    await tab.open("/")
    await tab.sees("tbody", "attempts 10", "tokens limit 2,000,000 · temperature 0.7")
    costs = [page.locator(f"tr:has(a[href='/runs/{run}']) td.spare").first for run in (once, again)]
    await expect(costs[1]).to_have_text(f"{await costs[0].inner_text()}with its source's")
    await tab.fits()

    await tab.open(f"/runs/{again}/unit?id=3%230")
    await tab.sees("#conversation", "Say 3", "no idea")
    await tab.sees(".verdict", "Failed")
    assert not re.search(r"(?i)infrastructure|interrupted|Try \d|all tries", await tab.text())
    await tab.fits()
    await tab.press("link", "This unit in the source run")
    await page.wait_for_url(f"**/runs/{once}/unit?id=3%230")


async def test_each_import_is_an_entrant_and_one_box_compares_it_with_a_run(tab, page, tmp_path):
    ids = [await tab.client.id_of(imported(tmp_path, name, n)) for n, name in enumerate(("ann", "bob", "cy"), 1)]
    await tab.open("/leaderboard")
    await tab.press("link", "Imported results")
    await expect(page.locator("tbody th > a")).to_have_text(["cy", "bob", "ann"])
    await tab.sees("main", "There is no chart, as no entrant's cost is known")
    await tab.fits()

    async with ScriptedProvider(knows) as provider:
        run = await made(tab, tmp_path, provider, "run", model="4")
    named = await tab.client.id_of(imported(tmp_path, "named", 1, agent="theirs", model="other"))
    for other in (ids[0], named):
        await tab.open(f"/compare?side={run}&side={other}")
        await expect(page.locator("#refusal tbody tr")).to_have_count(1)
        assert "--" not in await tab.text()
        await page.get_by_label("Take what the import does not say on trust").check()
        await tab.press("button", "Compare")
        await tab.sees("main", "100.0% and 25.0%", "Imported results (B)")
    await tab.fits()


async def test_a_partial_arm_has_no_rate(tab, tmp_path):
    def script(request):
        return right(request, status=500) if request.model == "19" and asked(request) % 4 == 0 else knows(request)

    async def shown(name, **more):
        options = launched(tmp_path, provider, 20, k=1, retries=0, concurrency=1, **more)
        del options["base_url"]
        options["prices"] = dict.fromkeys(options["model"], options.pop("price"))
        done = await evenhand.experiment(JobSpec(options).design(tmp_path / name))
        run = await tab.client.get(f"/runs/{await tab.client.id_of(done.arms[more['model'][0]].folder)}")
        await tab.open(f"/experiments/{run['experiment']}")
        await tab.fits()
        return done.comparison

    async with ScriptedProvider(script) as provider:
        # Two models of a local server would take long turns.
        await tab.client.api(
            "POST", "/providers", {"name": "far", "url": provider.url, "local": False, "default": True}
        )
        await shown("failing", model=["19", "13"])
        await tab.sees(".verdict", "70.0% to 95.0%")
        assert "93.3%" not in await tab.text()
        found = await shown("capped", model=["20", "0"], max_usd="0.0006", max_tokens=10)
    await tab.sees(".verdict", f"On only {2 * found.sides[0].units} of the 40 units planned")
    assert "%" not in await tab.text(".card:has(.verdict)")


async def test_a_run_that_is_running_shows_its_units_at_work(tab, page, tmp_path):
    gate = asyncio.Event()

    async def script(request):
        await gate.wait()
        return right(request)

    async with ScriptedProvider(script) as provider:
        running = asyncio.create_task(made(tab, tmp_path, provider, "run", 8, concurrency=8))
        await until(lambda: len(provider.requests) == 8)
        # As the run itself does every few seconds.
        publish(tmp_path / "runs" / "run")
        run = await tab.client.id_of(tmp_path / "runs" / "run")
        for path, said in (("", "8 running"), ("/units", "Running 8"), ("/unit?id=0%230", "In flight")):
            await tab.open(f"/runs/{run}{path}")
            await tab.sees("main", said)
            assert not re.search(r"(?i)infrastructure|interrupted|partial|stopped|not run", await tab.text())
            await tab.fits()
        now = await tab.client.get(f"/runs/{run}")
        assert (now["running"], outcomes(now["result"]), now["result"]["causes"]) == (8, {"not_run": 8}, {})
        assert now["result"]["stop_reason"] is None
        assert (await tab.client.get(f"/runs/{run}/units", outcome="infrastructure"))["units"] == []
        assert (await tab.client.send("GET", f"/api/v1/runs/{run}/export/markdown")).status == 409
        await tab.open(f"/runs/{run}")
        gate.set()
        await running
    await tab.press("link", "Read the result")
    await tab.sees(".figure b", "100.0%")


async def test_a_pooled_sides_count_opens_the_units_of_all_its_runs(tab, page, tmp_path):
    async with ScriptedProvider(knows) as provider:
        a = [await made(tab, tmp_path, provider, f"a{k}", model="3", k=k) for k in (3, 1)]
        b = await made(tab, tmp_path, provider, "b", model="4")
    await tab.open(f"/compare?side={','.join(a)}&side={b}")
    await tab.fits()
    await tab.press("link", "A 0 of 4")
    await expect(page.locator("tbody th a")).to_have_text(["3#0", "3#1", "3#2", "3#0"])
    await tab.fits()
    await tab.press("link", "Passed 12")
    await expect(page.locator("tbody tr")).to_have_count(12)
    await tab.press("link", "Failed 4")
    await tab.sees("h1", "Units: failed")
    await page.locator("tbody th a").last.click()
    await page.wait_for_url(f"**/runs/{a[1]}/unit?id=3%230")


async def test_a_job_is_in_the_state_of_its_run(tab, page, tmp_path):
    async with ScriptedProvider(
        lambda request: right(request, status=500 if asked(request) in (5, 11) else 200)
    ) as provider:
        run = await made(tab, tmp_path, provider, "run", 20, retries=0, concurrency=1)
        await tab.open(f"/runs/{run}")
        await tab.press("button", "Resume")
        await tab.press("button", "Cancel")
        await tab.sees("main", "Its resume was cancelled", "18 of its 20 units are scored")
        await tab.sees("h1", "Partial")
        await tab.fits()
        provider.script = right
        await evenhand.resume(tmp_path / "runs" / "run")
    for path in ("/jobs/1", "/jobs"):
        await tab.open(path)
        await tab.sees("main", "Done")
        assert "Resume" not in await tab.text()
    shutil.rmtree(tmp_path / "runs" / "run")
    await tab.open("/jobs/1")
    await tab.sees("main", "has been moved or deleted")
    await tab.fits()


async def test_the_booking_that_was_expected_is_shown_whole(tab, page, tmp_path):
    data = public_data("tau-airline")
    options = {"data": data, "agent": f"replay:{data / 'gpt-4o-airline.json'}", "include": ["8"]}
    run = await evenhand.run(evenhand.Recipe(benchmark="tau-airline", **options, out=tmp_path / "runs" / "tau"))
    detail = next(run.units()).checks[0].detail
    assert detail.endswith(".") and detail.count("{") == detail.count("}") and "'insurance'" in detail
    await tab.open(f"/runs/{await tab.client.id_of(run.folder)}/unit?id=8%230")
    await tab.sees("#checks", detail)
    await tab.fits()


async def test_an_agents_markup_stays_text_in_both_themes(tab, page, tmp_path):
    def script(request):
        if request.tool_results:
            return Reply(text=MARKUP)
        write = f"cat > '<b>.html' <<'END'\n{MARKUP}\nEND\ncat '<b>.html'"
        return Reply(text=MARKUP, tool_calls=(ToolCall("bash", {"command": write}), ToolCall(MARKUP, {MARKUP: MARKUP})))

    (tmp_path / "q.csv").write_text("id,question,answer\n<i>id</i>" + "x" * 90 + ",Say 1,1\n")
    async with opened("bubblewrap"), ScriptedProvider(script) as provider:
        options = {"benchmark": str(tmp_path / "q.csv"), "agent": "reference", "model": "<u>m</u>"}
        await evenhand.run(recipe(tmp_path, provider, **options))
    await tab.open("/")
    for link, shown in (("<u>m</u>", ".matrix"), ("<i>id</i>", "#conversation"), ("Call 2", "pre.tall")):
        await tab.press("link", link)
        await page.wait_for_selector(shown)
        if shown == "#conversation":
            for part in ("#checks", "#conversation", "#files"):
                await tab.sees(part, MARKUP)
        assert await page.locator("main img, main script, main u, main i:not([class])").count() == 0
        assert await page.evaluate("window.ran") is None
        await tab.fits()

    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(background) != light
    await tab.press("button", "Light / dark")
    await page.reload()
    assert await page.evaluate(background) == light
    await page.emulate_media(color_scheme="light")
