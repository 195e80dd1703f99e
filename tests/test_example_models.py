"""Every example names a model of one list, so that none outlives its model."""

import re
from pathlib import Path

import pytest

from evenhand.options import example_models
from evenhand.providers.model_limits import output_limits
from evenhand.providers.price_lists import find_listing
from evenhand.providers.registry import Registry
from evenhand.providers.routing import route
from evenhand.records.call import Role

ROOT = Path(__file__).parents[1]
TEXT = {".md", ".py", ".toml", ".html", ".js", ".yml", ".yaml", ".sh", ".txt", ".example", ""}
_HOSTED = r"(?:gpt-\d|o\d|claude-[a-z]+-\d|claude-\d|gemini-\d|deepseek-\w|text-embedding-)[\w.-]*(?<![.-])"
# After a provider or an option. A model that a sentence only speaks of is no example.
EXAMPLE = re.compile(
    rf"""(?:(?<![\w/.-])(?:[a-z-]+/){{1,2}}(?:[a-z]+\.){{0,2}}|model(?: = |[ =])["']?)({_HOSTED})(?![\w/])"""
)
CURRENT = {name.rpartition("/")[2] for name in example_models.ALL}


def outdated(text):
    return [name for name in EXAMPLE.findall(text) if name not in CURRENT]


def test_an_example_is_told_from_a_mention():
    text = (
        '--model openai/gpt-4o, model = "o3", bedrock/us.anthropic.claude-opus-4-1. From gpt-5.6 on, openai/gpt-6-luna.'
    )
    assert outdated(text) == ["gpt-4o", "o3", "claude-opus-4-1"]


def test_the_docs_hints_templates_and_pages_name_only_listed_models():
    files = [ROOT / "README.md", *(p for top in ("docs", "examples", "deploy", "src") for p in (ROOT / top).rglob("*"))]
    # The strict modes of the scripted provider state facts about older models too.
    texts = {
        path: path.read_text(encoding="utf-8", errors="replace")
        for path in files
        if path.is_file() and path.suffix in TEXT and "scripted" not in path.parent.parts
    }
    assert EXAMPLE.search(texts[ROOT / "README.md"])
    assert {str(path.relative_to(ROOT)): found for path, text in texts.items() if (found := outdated(text))} == {}


@pytest.mark.parametrize("name", example_models.ALL)
def test_a_listed_model_has_a_price_and_limits_and_is_not_retired(name):
    with Registry.open() as registry:
        found = route(name, role=Role.AGENT, registry=registry, keys=False)
    entry = find_listing(found).entry
    assert entry.context_window and not entry.deprecated
    assert output_limits(found).maximum or name == example_models.EMBEDDING
