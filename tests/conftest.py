import gc
import os
import signal

import pytest
from hypothesis import settings

from tests.sizes import sized

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=sized(25, 100))
settings.load_profile("seeded")
# Under nohup or in the background these are ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# No test finds the user's cloud credentials, or asks a metadata address for the machine's. It is set here, and not in a
# fixture, since google-auth reads its switch on import.
CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "GCLOUD_", "GCE_", "CLOUD_ML_", "ANTHROPIC_VERTEX_", "MSI_", "IDENTITY_")
for name in [name for name in os.environ if name.startswith(CLOUDS)]:
    del os.environ[name]
for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
    os.environ[name] = "/nonexistent/cloud"
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", AZURE_TOKEN_CREDENTIALS="EnvironmentCredential"
)
# Nor does one reach the Hugging Face Hub, or find the user's token for it. tests/hub.py serves a hub.
for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
    del os.environ[name]
os.environ.update(HF_ENDPOINT="no-hub://nowhere", HF_HOME="/nonexistent/huggingface")

# The long files start first, so that no worker is left alone with one at the end.
FIRST = (
    "test_real_model",
    "test_package",
    "steps/test_brokerage",
    "web/",
    "audit/",
    "brokerage/",
    "service/",
    "cluster/",
)
FIRST += ("caps/", "runner/", "steps/", "tasks/")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported here stays to the end, so the collector need not look through it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    def turn(item):
        return next((at for at, start in enumerate(FIRST) if item.nodeid.startswith(f"tests/{start}")), len(FIRST))

    items.sort(key=turn)


def pytest_xdist_auto_num_workers():
    """More than the cores, since many tests wait for a process or a time limit. The real parts need some too."""
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) + sized(2, 1)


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
