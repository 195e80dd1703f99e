"""A row's own headers and query, and a certificate authority of the user's."""

import asyncio
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import aiohttp
import pytest
import truststore
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import evenhand
from evenhand.providers import urls
from evenhand.providers.adapter import OutgoingRequest
from evenhand.providers.allowed_variables import allowed_variables
from evenhand.providers.probe import ProbeError, list_models
from evenhand.providers.scripted import ScriptedProvider
from evenhand.records.errors import InputError
from evenhand.records.provider import Api, Provider, Route
from evenhand.relay.upstream import Transport
from tests.cli.test_providers import providers, rows
from tests.clouds.stand_in import KEY, listening, routed
from tests.runs import outcomes, right, settings, table
from tests.web.serving import held

TOKEN = "a gateway/token+0123456789"
URL = "https://gateway.example/v1"


def stored_under(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


async def test_a_rows_headers_and_query_go_with_every_request_and_its_secrets_are_not_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("GATEWAY_TOKEN", TOKEN)
    seen = []

    async def gateway(http):
        seen.append((http.path, dict(http.query), http.headers.copy()))
        return web.json_response({"error": {"message": f"No: {http.raw_path} {dict(http.headers)}"}}, status=401)

    async with listening(gateway) as url:
        headers = ["--header", "X-Team: search", "--header", "Gateway-Auth: Bearer $GATEWAY_TOKEN"]
        query = "?team=a%26b&token={GATEWAY_TOKEN}"
        providers("add", "lab", "--url", f"chat={url}/v1/{query}", *headers, "--key-stdin", input=KEY)
        run = await evenhand.run(
            evenhand.Recipe(benchmark=str(table(tmp_path, 1)), model="lab/m", out=tmp_path / "run")
        )
        with pytest.raises(ProbeError, match=r"token=\[key\]"):
            await asyncio.to_thread(providers, "test", "lab")
    assert {"/v1/models", "/v1/chat/completions", "/api/ps"} <= {path for path, _, _ in seen}
    for _, query, headers in seen:
        assert (query["team"], query["token"]) == ("a&b", TOKEN)
        sent = [headers[name] for name in ("X-Team", "Gateway-Auth", "Authorization")]
        assert sent == ["search", f"Bearer {TOKEN}", f"Bearer {KEY}"]
    assert rows()["lab"]["headers"] == {"X-Team": "search", "Gateway-Auth": "Bearer {GATEWAY_TOKEN}"}
    stored = stored_under(tmp_path / "run") + run.result.model_dump_json().encode()
    assert b"token=[key]" in stored
    assert b"0123456789" not in stored
    with pytest.raises(InputError, match="the provider lab"):
        allowed_variables(evenhand.Recipe(benchmark="starter", allow_env=("GATEWAY_TOKEN",)))
    monkeypatch.delenv("GATEWAY_TOKEN")
    with pytest.raises(InputError, match="needs GATEWAY_TOKEN"):
        routed("lab/m")


async def test_a_key_that_the_row_places_goes_only_there(tmp_path):
    async with ScriptedProvider(right) as provider:
        providers("add", "lab", "--url", provider.url, "--header", "Ocp-Apim-Subscription-Key: {key}")
        with pytest.raises(InputError, match="needs an API key"):
            routed("lab/m")
        providers("edit", "lab", "--key-stdin", input=KEY)
        await evenhand.run(evenhand.Recipe(benchmark=str(table(tmp_path, 1)), model="lab/m", out=tmp_path / "run"))
    (request,) = provider.requests
    assert [name.lower() for name, value in request.headers.items() if KEY in value] == ["ocp-apim-subscription-key"]


async def test_a_base_url_may_have_a_query_with_the_key_in_it(monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_KEY", KEY)
    async with ScriptedProvider(right, key=KEY) as provider:
        given = settings(tmp_path, provider, rows=1, api_key_env="LAB_KEY", base_url=provider.url + "?v=2&key={key}")
        assert outcomes((await evenhand.run(evenhand.Recipe(**given))).result) == {"passed": 1}
        assert KEY.encode() not in stored_under(tmp_path)
        for wrong in ({"api_key_env": None}, {"base_url": provider.url + "?key={LAB_KEY}"}):
            with pytest.raises(InputError, match=r"only \{key\}"):
                await evenhand.run(evenhand.Recipe(**given | wrong | {"out": tmp_path / "other"}))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--header", "Authorization: Bearer hunter2"], "seems to hold an API key"),
        (["--header", "X-Api-Key: hunter2"], "seems to hold an API key"),
        (["--header", "X-Gate: hunter2hunter2hunter2hunter2"], "seems to hold an API key"),
        (["--header", "X-Gate: {hunter2hunter2hunter2hunter2}"], "seems to hold an API key"),
        (["--url", f"{URL}?code=hunter2"], "seems to hold an API key"),
        (["--url", f"{URL}?a=1&subscription%2Dkey=hunter2"], "seems to hold an API key"),
        (["--url", f"{URL}?hunter2hunter2hunter2hunter2"], "seems to hold an API key"),
        (["--url", f"{URL}#hunter2"], "no fragment"),
        (["--header", "hunter2"], "a name, a colon and a value"),
        (["--header", "X-A: hunter2\r\nX-B: 2"], "on one line"),
        (["--header", "Content-Length: 2"], "cannot set"),
        (["--header", "X-A: 1", "--header", "x-a: 2"], "given twice"),
        (["--url", f"chat={URL}", "--url", f"chat={URL}/b"], "names chat twice"),
        (["--url", f"chat={URL}", "--url", URL], "give it first"),
        (["--region", "us-east-1"], "Only a provider on bedrock or vertex"),
    ],
)
def test_bad_input_changes_nothing_and_is_not_repeated(args, message):
    before = rows()
    with pytest.raises(InputError, match=message) as caught:
        providers("edit", "openai", *args)
    assert "hunter2" not in str(caught.value)
    assert rows() == before


def test_headers_regions_and_further_rows_of_a_cloud():
    beta = "fine-grained-tool-streaming-2025-05-14"
    providers("edit", "openai", "--header", "OpenAI-Project: proj_abcdefghij0123456789abcd", "--header", "X-A: 1")
    providers("edit", "openai", "--header", "openai-project:", "--header", f"anthropic-beta: {beta}")
    providers("add", "eu", "--cloud", "vertex", "--region", "EU", "--project", "lab-1")
    providers("add", "work", "--url", "https://work.openai.azure.com/", "--key-stdin", input=KEY)
    assert rows()["openai"]["headers"] == {"X-A": "1", "anthropic-beta": beta}
    assert (rows()["eu"]["region"], "project lab-1" in providers()) == ("eu", True)
    assert routed("work/m").provider.urls[Api.RESPONSES] == "https://work.openai.azure.com/openai/v1"


@pytest.fixture
def authority(tmp_path):
    """A server's context, and the file with the certificate that vouches for it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=A company")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    here = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(builder.add_extension(here, False).sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    yield context, tmp_path / "ca.pem"
    urls.tls_context.cache_clear()


@pytest.mark.skipif(not hasattr(truststore, "_openssl"), reason="The test cannot add to this system's store.")
@pytest.mark.parametrize("where", ["the system's store", "SSL_CERT_FILE"])
async def test_a_companys_authority_is_trusted_once_the_system_has_it(monkeypatch, tmp_path, authority, where):
    async def serve(http):
        return web.json_response({"data": [{"id": "m"}]})

    async def call(route):
        transport, read = Transport(5), AsyncMock()
        try:
            await transport.send(route, OutgoingRequest(Api.CHAT, "GET", "/models"), read)
            return read.call_args.args[0].status
        finally:
            await transport.aclose()

    # OpenSSL's own places are empty, as they are of what is in a keychain.
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    monkeypatch.setattr(truststore._openssl, "_CA_FILE_CANDIDATES", [])
    urls.tls_context.cache_clear()
    async with listening(serve, authority[0]) as url:
        route = Route(Provider(name="lab", urls={Api.CHAT: f"{url}/v1"}), "m")
        with pytest.raises(ProbeError, match="system's certificate store"):
            await list_models(route, 5)
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await call(route)
        if where == "SSL_CERT_FILE":
            monkeypatch.setenv(where, str(authority[1]))
        else:
            truststore._openssl._CA_FILE_CANDIDATES.append(str(authority[1]))
        urls.tls_context.cache_clear()
        assert (await list_models(route, 5), await call(route)) == (["m"], 200)


async def test_the_page_saves_headers_and_a_region_and_shows_them_as_text(tmp_path):
    async with held(tmp_path) as client:
        await client.api("POST", "/providers", {"name": "eu", "cloud": "bedrock", "region": "eu-west-1"})
        # The form sends back every URL as it stands.
        form = {"urls": rows()["eu"]["urls"], "headers": "X-A: </textarea><b>\r\n\r\nX-Token: {TOKEN}\r\n"}
        row = await client.api("PATCH", "/providers/eu", form)
        assert (row["headers"], row["region"]) == ({"X-A": "</textarea><b>", "X-Token": "{TOKEN}"}, "eu-west-1")
        assert row["urls"] == rows()["bedrock"]["urls"]
        assert "X-A: &lt;/textarea&gt;&lt;b&gt;" in await client.page("/providers")
        refused = await client.send("PATCH", "/api/v1/providers/eu", {"headers": {"X-Token": KEY}})
        assert (refused.json["field"], KEY in refused.text) == ("headers", False)
        assert (await client.api("PATCH", "/providers/eu", {"headers": "", "region": ""}))["headers"] == {}
