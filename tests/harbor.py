"""Harbor's own code as a judge of our formats. It runs in an environment of its own."""

import json
import os
import subprocess
import tempfile

from tests.real_parts import require, wait_for

_VALIDATE_ATIF = """
import json, sys
from harbor.utils.trajectory_validator import TrajectoryValidator
validator = TrajectoryValidator()
print(json.dumps([[] if validator.validate(one) else validator.errors for one in json.load(sys.stdin)]))
"""
_SPARE_THE_COLLECTOR = "import gc, atexit; gc.set_threshold(100_000); atexit.register(gc.freeze)\n"


def in_harbor(code, given=None):
    """Run Python that reads `given` as JSON on its input, and prints JSON as its last line."""
    python = os.environ.get("EVENHAND_TEST_HARBOR")
    require(python, "no Harbor: set EVENHAND_TEST_HARBOR to the python of an environment that has harbor==0.26.0")
    wait_for("harbor")
    with tempfile.TemporaryDirectory() as home:
        env = {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        text, command = json.dumps(given, default=str), [python, "-c", _SPARE_THE_COLLECTOR + code]
        ran = subprocess.run(command, input=text, env=env, cwd=home, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1])


def atif_errors(*trajectories):
    """What Harbor's validator finds wrong with each, given as an object or an absolute path."""
    return in_harbor(_VALIDATE_ATIF, trajectories)
