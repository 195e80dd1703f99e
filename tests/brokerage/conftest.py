import os
from pathlib import Path

import pytest

# The second solution's tests are its own, for the oracle to run.
collect_ignore = ["second"]


@pytest.fixture(autouse=True)
def shared_builds(private_home, tmp_path_factory):
    """The toolchains are built once, for all tests and workers."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "builds"
    cache.mkdir(exist_ok=True)
    Path(os.environ["EVENHAND_HOME"], "cache").symlink_to(cache)
