"""The folder for what Evenhand keeps between runs."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    given = os.environ.get("EVENHAND_HOME")
    return Path(given).expanduser() if given else platformdirs.user_data_path("evenhand")
