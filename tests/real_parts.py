"""Real parts that tests need: a missing one skips on a user's machine, and fails in CI."""

import os
from pathlib import Path

import pytest


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def public_data(name):
    root = Path(os.environ.get("EVENHAND_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    require((root / name).exists(), f"public data missing: set EVENHAND_TEST_DATA to a folder that holds {name}")
    return root / name


def require_docker():
    require(os.environ.get("EVENHAND_TEST_DOCKER"), 'no test engine: as root, run eval "$(.ci/engine-up)"')
