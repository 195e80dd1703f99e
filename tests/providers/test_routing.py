"""Routing only chooses a URL, so no test here makes a call."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.providers.registry import Registry, home
from evenhand.providers.routing import SCRIPTED, route
from evenhand.providers.urls import checked_url
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.records.provider import Api

URL = "http://127.0.0.1:9000/v1"
OTHER_ROLES = [role for role in Role if role is not Role.AGENT]


def routed(name, role=Role.AGENT, base_url=None, api_key_env=None, default=None):
    with Registry.open() as registry:
        if default:
            registry.set_default(default)
        return route(name, role=role, registry=registry, base_url=base_url, api_key_env=api_key_env)


def refusal(*args, **options):
    with pytest.raises(InputError) as caught:
        routed(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [
        ("ollama/qwen3:8b", "ollama", "qwen3:8b"),
        ("llama.cpp/a", "llamacpp", "a"),
        (" LMStudio/openai/gpt-oss-20b ", "lmstudio", "openai/gpt-oss-20b"),
        ("Qwen/Qwen3-8B", "vllm", "Qwen/Qwen3-8B"),
        ("qwen3", "vllm", "qwen3"),
        ("/models/a.gguf", "vllm", "/models/a.gguf"),
    ],
)
def test_the_agents_model_is_routed_tolerantly(name, provider, model):
    found = routed(name, default="vllm")
    assert (found.provider.name, found.model) == (provider, model)


def test_with_no_default_the_error_gives_the_ways_out():
    assert "evenhand providers default" in refusal("qwen3")
    assert "Did you mean 'openai'?" in refusal("opnai/gpt-4o")


@pytest.mark.parametrize("role", OTHER_ROLES)
def test_other_roles_must_name_a_known_provider(role):
    assert "unknown provider 'Qwen'" in refusal("Qwen/Qwen3", role, default="vllm")
    assert "names no provider" in refusal("qwen3", role, default="vllm")


@pytest.mark.parametrize("name", ["", "  ", "ollama/", "a\nb", "\ud800", "x" * 1001])
def test_a_name_that_is_none(name):
    assert "model" in refusal(name, default="vllm")


def test_scripted_models_need_no_registry():
    assert (routed("scripted/good").provider, list(SCRIPTED.urls)) == (SCRIPTED, list(Api))
    assert "scripted/perfect, scripted/good, scripted/weak, scripted/wrong" in refusal("scripted/best")
    assert not list(home().iterdir())


def test_a_recipe_with_a_base_url_is_tried_for_free_too():
    assert routed("scripted/good", base_url=URL, api_key_env="NOT_SET").provider == SCRIPTED


def test_a_base_url_takes_the_agents_id_whole_and_other_roles_unless_they_name_a_provider():
    found = routed("openai/gpt-oss-20b", base_url=URL)
    assert (found.name, found.key, found.provider.local) == ("custom/openai/gpt-oss-20b", None, True)
    assert list(found.provider.urls.items()) == [(api, URL) for api in Api]
    assert routed("Qwen/Qwen3", Role.JUDGE, URL).name == "custom/Qwen/Qwen3"
    assert routed("ollama/qwen3", Role.JUDGE, URL).name == "ollama/qwen3"


@pytest.mark.parametrize(
    ("host", "local"), [("localhost", True), ("[::1]:80", True), ("0.0.0.0", True), ("localhost.example", False)]
)
def test_a_base_url_is_local_on_loopback(host, local):
    assert routed("m", base_url=f"http://{host}/v1").provider.local is local


def test_openais_own_url_keeps_its_limit_field():
    assert routed("m", base_url="https://api.openai.com/v1/").provider.limit_field == "max_completion_tokens"


@pytest.mark.parametrize("given", [f" {URL}/\n", f"{URL}/chat/completions"])
def test_a_url_as_people_copy_it(given):
    assert checked_url(given, "--url") == URL


@pytest.mark.parametrize(
    "url",
    [
        *("localhost:9000/v1", "ftp://a.example", "http://", "http://[::1", "http://a.example:99999", "http://a..b"),
        *("http://a b/v1", "http://me:secret@a.example/v1", "http://a.example/v1?key=secret", "http://a.example/\nv1"),
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    message = refusal("m", base_url=url)
    assert message.startswith("--base-url")
    assert "secret" not in message


@given(st.text(), st.sampled_from(["", "http://", "https://a.example:"]))
def test_any_text_is_a_url_or_is_refused(text, start):
    with suppress(InputError):
        assert checked_url(start + text, "--url").lower().startswith("http")


def test_a_remote_provider_needs_its_key(monkeypatch):
    assert "OPENAI_API_KEY is not set" in refusal("openai/m")
    monkeypatch.setenv("OPENAI_API_KEY", " \n")
    assert "OPENAI_API_KEY is not set or is empty" in refusal("openai/m")
    monkeypatch.setenv("OPENAI_API_KEY", " sk-secret\r\n")
    assert routed("openai/m").key == "sk-secret"
    assert "secret" not in repr(routed("openai/m"))


@pytest.mark.parametrize("key", ["secret\r\nX-Other: 1", "Bearer secret", "secret…", "secret" * 2000])
def test_a_key_that_cannot_be_a_header_is_refused_and_not_repeated(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    message = refusal("openai/m")
    assert "OPENAI_API_KEY" in message
    assert "secret" not in message


def test_the_key_of_a_base_url_is_only_the_one_named(monkeypatch):
    assert "MY_API_KEY, which is not set" in refusal("m", base_url=URL, api_key_env="MY_API_KEY")
    monkeypatch.setenv("MY_API_KEY", "mine\n")
    monkeypatch.setenv("OPENAI_API_KEY", "not for this server")
    assert routed("m", base_url=URL, api_key_env="MY_API_KEY").key == "mine"
    assert routed("m", base_url=URL).key is None
    assert routed("ollama/m", Role.JUDGE, URL, "MY_API_KEY").key is None
    assert "goes with --base-url" in refusal("ollama/m", api_key_env="MY_API_KEY")


@pytest.mark.parametrize("key", ["sk-proj-abc123", "gsk_" + "a1B2" * 12, "Abc_" + "Xy1z_" * 7, "0f" * 16, "f0" * 16])
def test_a_key_given_in_place_of_its_variable_is_not_repeated(key):
    message = refusal("m", base_url=URL, api_key_env=key)
    assert "name of an environment variable" in message
    assert key not in message
