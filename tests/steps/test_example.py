from pathlib import Path

import pytest

import evenhand as api
from evenhand.inputs.experiments import make_experiment
from tests.steps import tiny
from tests.steps.walking import isolated  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples" / "rescue.toml"


async def test_rescue_on_against_off_is_refused_until_the_totals_match(tmp_path):
    # On the tiny benchmark, which is quick to grade.
    flags = {"benchmark": tiny.NAME, "levels": [], "k": 2, "sandbox": "bubblewrap", "out": tmp_path / "out"}
    with pytest.raises(api.KeyMismatchError, match="turns: 150 for A; 120 for B"):
        await api.experiment(make_experiment(EXAMPLE, flags))
    assert not flags["out"].exists()

    (matched := tmp_path / "matched.toml").write_text(EXAMPLE.read_text().replace("# max_turns", "max_turns"))
    await api.experiment(make_experiment(matched, flags))
    compared = api.compare([flags["out"] / "rescue", flags["out"] / "no-rescue"], vary=["rescue"])
    assert {varied.factor for varied in compared.varied} == {"rescue"}
