import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Under nohup or in the background these are ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test reads the user's registry, or can spend with their keys."""
    monkeypatch.setenv("EVENHAND_HOME", str(tmp_path_factory.mktemp("home")))
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    if not os.environ.get("EVENHAND_TEST_DOCKER"):
        # Nor does one reach the user's Docker engine.
        monkeypatch.setenv("DOCKER_HOST", f"unix://{os.environ['EVENHAND_HOME']}/no-engine")
        monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
