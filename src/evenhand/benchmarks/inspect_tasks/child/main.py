"""The program's life: build the task, describe it, and run samples until Evenhand closes the connection."""

import gc
import json
import os
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

OLDEST, TOO_NEW = (0, 3, 298), (0, 4)
_TO_FINISH, _TO_CLEAN_UP = 20, 90


class Connection:
    """The socket to Evenhand. Once that is closed, by a kill too, the program ends."""

    def __init__(self, descriptor: int, folder: str) -> None:
        os.set_inheritable(descriptor, False)
        self._socket, self._folder = socket.socket(fileno=descriptor), folder
        self._orders: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self.has_sandboxes = False
        """Whether Inspect must be given time to remove some."""
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> dict[str, Any] | None:
        return self._orders.get()

    def send(self, **message: Any) -> None:
        with suppress(OSError):
            self._socket.sendall(json.dumps(message, default=str).encode() + b"\n")

    def leave(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)

    def _listen(self) -> None:
        with suppress(OSError, ValueError):
            for line in self._socket.makefile("rb"):
                self._orders.put(json.loads(line))
        if self.has_sandboxes:
            self._orders.put(None)
            time.sleep(_TO_FINISH)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(_TO_CLEAN_UP)
        self.leave()


def main() -> None:
    # At Python's own pace, collecting cycles slows the import of Inspect.
    gc.set_threshold(100_000)
    folder = tempfile.mkdtemp(prefix="evenhand-inspect-")
    os.environ["INSPECT_TRACE_FILE"] = str(Path(folder, "trace.log"))
    connection = Connection(int(sys.argv.pop()), folder)
    try:
        _run(connection, folder)
    except BaseException as error:
        connection.send(refused=_explained(error))
    connection.leave()


def _run(connection: Connection, folder: str) -> None:
    request = connection.receive()
    assert request
    try:
        version = metadata.version("inspect-ai")
    except metadata.PackageNotFoundError:
        return connection.send(refused="Inspect is not installed. Install it: pip install 'evenhand[inspect]'")
    if not OLDEST <= tuple(int(part) for part in version.split(".")[:3] if part.isdigit()) < TOO_NEW:
        return connection.send(refused=f"Inspect {version} will not do: pip install --upgrade 'evenhand[inspect]'")

    import inspect_ai._util.dotenv

    from . import models, serving
    from .survey import RefusedError, Survey

    # Inspect would load the API keys in a .env file.
    inspect_ai._util.dotenv.find_dotenv = lambda **where: ""
    models.given_roles.update(request["roles"])
    main = models.install(request["model"].partition("/")[2])
    try:
        survey = Survey(request, main, folder)
        described = survey.describe()
    except RefusedError as error:
        return connection.send(refused=str(error))
    connection.send(**described)
    for sample in survey.described_samples():
        connection.send(**sample)
    # A plan that is only looked at starts nothing.
    connection.receive()
    models.running["model"] = request["model"]
    connection.has_sandboxes = bool(described["sandboxes"])
    return serving.serve(survey.task, main, serving.Feed(survey.samples, connection.receive, connection.send), folder)


def _explained(error: BaseException) -> str:
    """Name an error, and the last place outside Inspect and this program where it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        one for one in frames if "inspect_ai" not in one.filename and Path(one.filename).parent != Path(__file__).parent
    ]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {getattr(error, 'message', None) or error}{where}"
