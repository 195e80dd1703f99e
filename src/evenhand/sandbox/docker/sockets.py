"""A box's Unix sockets, within reach of its copy.

A third container passes each connection on. It sees the box's files and one volume of the copy's, so the box is given
no way into the copy. A mount would not do: the engine follows a link that the agent puts in a socket's place.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from evenhand.records.box import DEFAULT_IMAGE
from evenhand.sandbox.boxes import finished
from evenhand.sandbox.docker.container import CHORE_SECONDS, Container
from evenhand.sandbox.docker.images import Images
from evenhand.sandbox.docker.output import new_token
from evenhand.sandbox.docker.scripts import KEEP_ALIVE
from evenhand.sandbox.supervisor import MB

FOLDER = "/.evenhand-sockets"
_FORWARD = """
import os, select, signal, socket, stat, struct, sys, threading

def pour(source, target):
    try:
        while data := source.recv(2**16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        source.shutdown(socket.SHUT_RD)

def serve(client, path):
    # As the same user, since a server such as PostgreSQL goes by that.
    _, uid, gid = struct.unpack("3I", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    os.setgroups(list(memoryview(client.getsockopt(socket.SOL_SOCKET, 59, 1024)).cast("I")))  # SO_PEERGROUPS
    os.setgid(gid)
    os.setuid(uid)
    server = socket.socket(socket.AF_UNIX)
    server.connect(path)
    threading.Thread(target=pour, args=(client, server)).start()
    pour(server, client)

with open("/proc/1/net/unix", "rb") as table:
    listening = [os.fsdecode(row).rstrip().rpartition("/")[2].split(" ")[-1] for row in table if b" 00010000 " in row]
os.chdir(sys.argv[1])
# From here on nothing may be imported, since it would be the agent's.
os.chroot("/proc/1/root")
paths = {}
for number, path in enumerate(sys.argv[2:]):
    if os.path.exists(path) and stat.S_ISSOCK((found := os.stat(path)).st_mode):
        own = socket.socket(socket.AF_UNIX)
        own.bind(str(number))
        os.chown(str(number), found.st_uid, found.st_gid)
        os.chmod(str(number), stat.S_IMODE(found.st_mode))
        # One that a server has left behind refuses, as it does there. Some servers rename theirs.
        if any(name.startswith(os.path.basename(path).split(" ")[-1]) for name in listening):
            own.listen(128)
            paths[own] = path
        print(number, flush=True)
if os.fork():
    os._exit(0)
os.closerange(0, 3)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while True:
    for own in select.select(paths, [], [])[0]:
        with own.accept()[0] as client:
            if not os.fork():
                try:
                    serve(client, paths[own])
                    for thread in threading.enumerate()[1:]:
                        thread.join()
                finally:
                    os._exit(0)
"""


async def forwarded(
    main: Container, copy: Container, images: Images, stack: AsyncExitStack, names: Sequence[str]
) -> dict[str, str]:
    """For each of those files that is a socket, the path in the copy that leads to it until `stack` is closed."""
    (volume,) = (mount["Name"] for mount in (await copy.inspect())["Mounts"] if mount["Destination"] == FOLDER)
    host = {
        "ReadonlyRootfs": True,
        "SecurityOpt": ["no-new-privileges"],
        "PidMode": f"container:{main.name}",
        "CapDrop": ["ALL"],
        "CapAdd": ["SYS_PTRACE", "SYS_CHROOT", "DAC_OVERRIDE", "CHOWN", "FOWNER", "SETUID", "SETGID"],
        "NetworkMode": "none",
        "Memory": 512 * MB,
        "Mounts": [{"Type": "volume", "Source": volume, "Target": FOLDER}],
    }
    command = ["python3", "-I", "-S", "-c", _FORWARD, FOLDER, *(f"/{name}" for name in names)]
    # On the Python of the box's image, and else of the default one.
    for own in (True, False):
        image = main.image if own else await images.fetch(DEFAULT_IMAGE)
        helper = Container(main.api, main.box, f"{main.box}-{new_token()[:8]}", image)
        stack.push_async_callback(lambda helper=helper: finished(helper.discard()))  # type: ignore[misc]
        await helper.create(KEEP_ALIVE, host, User="0", NetworkDisabled=True)
        await helper.start()
        if (ran := await helper.exec(command, seconds=CHORE_SECONDS, sole=True)) and not ran.failed:
            return {names[int(number)]: f"{FOLDER}/{number}" for number in ran.stdout.decode().split()}
    return {}
