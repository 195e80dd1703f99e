"""The one task that Dask runs on a worker: start Evenhand there, and wait for its end."""

import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field

from evenhand.records.errors import EvenhandError


@dataclass(frozen=True)
class Ticket:
    """Where the coordinator listens. It is good once, so a task that Dask runs again gets no unit."""

    host: str
    port: int
    # Dask logs a failed task's arguments.
    secret: str = field(repr=False)
    certificate: str = field(repr=False)


def launch(ticket: Ticket) -> None:
    import distributed

    worker = distributed.get_worker()
    # It only waits, and must not keep another run from this worker.
    distributed.secede()  # type: ignore[no-untyped-call]
    with (
        tempfile.TemporaryDirectory(prefix="evenhand-", dir=worker.local_directory, ignore_cleanup_errors=True) as root,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "evenhand.runner.cluster.worker", root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        # The pipe stays open. However this process ends, the other sees it close, and ends its sandboxes.
        print(json.dumps(asdict(ticket)), file=process.stdin, flush=True)
        said = process.stdout.readline().strip()
        if status := process.wait():
            raise EvenhandError(said or f"its Evenhand process ended with status {status}")
