"""Who may use the server."""

import time
from io import BytesIO

import pytest

from evenhand import InputError
from evenhand.web.guard import COOKIE, MAX_BODY, Door
from tests.runs import evenhand
from tests.web.serving import held

TOKEN = "a-token-that-is-long-enough"
JOB = {"benchmark": "warmup", "agent": "nothing"}


async def test_any_address_but_loopback_needs_a_token():
    ended = await evenhand("serve", "--host", "0.0.0.0", "--port", "0")
    assert ended.status == 2 and "EVENHAND_TOKEN" in ended.err


@pytest.mark.parametrize(
    "door", [{"names": ["bench.example"]}, {"token": "short"}, {"token": TOKEN, "names": ["https://bench.example"]}]
)
def test_a_door_that_would_not_hold_is_refused(door):
    with pytest.raises(InputError):
        Door(**door)


async def test_another_site_can_neither_read_nor_launch(client):
    own = client.url
    for headers in (
        {"host": "rebound.example"},
        {"host": "127.0.0.1.rebound.example"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ):
        assert (await client.send("GET", "/api/v1/runs", headers=headers)).status == 403, headers
        assert (await client.send("POST", "/api/v1/jobs", JOB, headers=headers)).status == 403, headers
    a_form = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
    assert (await client.send("POST", "/api/v1/jobs", JOB, headers=a_form)).status == 403
    for kind in ("text/plain", "application/x-www-form-urlencoded"):
        sent = await client.send("POST", "/api/v1/jobs", data='{"benchmark": "warmup"}', headers={"content-type": kind})
        assert sent.status == 415
    assert (await client.get("/jobs"))["jobs"] == []
    assert (await client.send("GET", "/", headers=a_form)).status == 200
    assert (await client.send("POST", "/api/v1/jobs", JOB, headers={"origin": own})).status == 202


async def test_every_answer_has_the_content_policy(client):
    for path in ("/", "/api/v1/runs", "/static/app.js", "/nowhere"):
        policy = (await client.send("GET", path)).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


async def test_a_request_past_a_limit_is_refused(client):
    async def put(text):
        headers = {"content-type": "application/json"}
        return await client.send("PUT", "/api/v1/draft", data=BytesIO(text.encode()), headers=headers)

    assert (await put(f'{{"model": "{"m" * (MAX_BODY - 12)}"}}'[:MAX_BODY] + "  ")).status == 413
    assert "nested" in (await put('{"model": ' + "[" * 50 + "]" * 50 + "}")).text
    assert "not valid JSON" in (await put('{"model": "\\ud800"}')).text


async def test_with_a_token_every_route_but_the_way_in_needs_it(tmp_path):
    door = Door(names=["bench.example"], token=TOKEN)
    async with held(tmp_path, door) as client:
        bearer = {"authorization": f"Bearer {TOKEN}"}
        paths = (await client.send("GET", "/openapi.json", headers=bearer)).json["paths"]
        names = [route["operationId"] for path in paths.values() for route in path.values() if route["security"]]
        assert len(set(names)) == sum(map(len, paths.values()))
        routes = [(method, path) for path in paths for method in paths[path] if path != "/api/v1/session"]
        assert len(routes) > 30
        for method, path in [*routes, ("get", "/openapi.json"), ("get", "/")]:
            assert (await client.send(method, path, headers={"authorization": f"Bearer {TOKEN}x"})).status == 401
        sent = await client.send("GET", "/compare?side=a", headers={"accept": "text/html"})
        assert sent.headers["location"] == "/login?next=%2Fcompare%3Fside%3Da"
        assert (await client.send("POST", "/api/v1/session", {"token": "wrong"})).status == 401

        cookie = (await client.send("POST", "/api/v1/session", {"token": TOKEN})).headers["set-cookie"]
        assert "HttpOnly" in cookie and TOKEN not in cookie

        async def status(**headers):
            return (await client.send("GET", "/api/v1/jobs", headers=headers)).status

        assert await status(cookie=cookie.partition(";")[0], host="bench.example") == 200
        assert await status(**bearer, host="other.example") == 403
        assert await status(cookie=f"{COOKIE}={door.session(int(time.time()) - 1)}") == 401
        assert await status(cookie=f"{COOKIE}={Door(token=TOKEN + 'x').session()}") == 401
