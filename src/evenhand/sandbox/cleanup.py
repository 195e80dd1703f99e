"""A process that outlives Evenhand to clean up after it, however Evenhand ended.

Its input is a pipe that only Evenhand holds open. A line names a session that began (+) or is over (-).
"""

import sys


def main(mark: str, *folders: str) -> None:
    sessions: set[int] = set()
    for line in sys.stdin:
        (sessions.add if line.startswith("+") else sessions.discard)(int(line[1:]))

    # Only now: after an orderly end Evenhand has cleaned up itself, and this is never reached.
    from pathlib import Path

    from evenhand.sandbox.trees import ProcessTree, remove

    ProcessTree(mark, sessions).end()
    for folder in folders:
        remove(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
