"""What runs inside containers. An image may have no more than a POSIX shell."""

KEEP_ALIVE = ("sh", "-c", "exec 2>/dev/null; printf evenhand >/proc/$$/comm; while :; do sleep 86400; done")
"""A shell stays in front, to reap orphans and to outlast `pkill sleep`."""

_STAT = """
look() {
    stat=
    while IFS= read -r line; do stat=$line; done <"$1/stat"
    set -- ${stat##*) }
    state=$1 parent=$2 session=$4 threads=${18}
    [ -n "$state" ] && { [ "$state" != Z ] || [ "$threads" -gt 1 ]; }
}
"""

_BEGIN = """
_token=$1 _counters=$2 _folder=$3 _count=$4; shift 4
echo "$_token $$" >&2
if [ -n "$_folder" ]; then cd "$_folder" || exit 126; fi
become() {
    while [ "$_count" -gt 0 ]; do
        _count=$((_count - 1))
        eval "command export \\"\\$EVENHAND_$_count\\"; unset EVENHAND_$_count"
    done
    exec "$@"
}
"""

SOLE = f'{_BEGIN}become "$@"'
"""Says which session it is, and becomes the command, so that no shell stays above it to be tampered with."""

EXEC = (
    _BEGIN
    + """
exec 3>&2 2>/dev/null
(exec 2>&3 3>&-; become "$@")
_status=$?
passed() {
    for _file in "$3" "$1/$4"; do
        while read -r _key _n; do
            [ "$_key" = "$2" ] && [ "$_n" != 0 ] && _passed="$_passed $5"
        done <"/sys/fs/cgroup/$_file"
    done
}
_passed=
passed memory oom_kill memory.events memory.oom_control memory
passed pids max pids.events pids.events processes
printf '%s%s;' "$_counters" "$_passed" >&3
held() {
    for fd in /proc/[0-9]*/fd/[12]; do
        case $fd in /proc/$$/*) continue; esac
        if [ "$fd" -ef /proc/$$/fd/1 ] || [ "$fd" -ef /proc/$$/fd/3 ]; then return 0; fi
    done
    return 1
}
if held; then
    printf '%s%03d' "$_token" "$_status"; printf '%s%03d' "$_token" "$_status" >&3
    while held && sleep 1 >/dev/null; do :; done
fi
exit "$_status"
"""
)
"""Says which session it is, runs a command, and names the limits that the kernel has enforced, under cgroup v2 or v1.

Docker closes the output when this ends, which would kill a server that was left in the background at its next line of
log. So while one holds the output, this only says that the command has ended.
"""

WHO = """
while read -r key id rest; do case $key in [UG]id:) echo "$id"; esac; done </proc/self/status
echo "$HOME"
"""

OPEN = f"""{WHO}mkdir -p /logs && mkdir -m 777 "$@" && echo made\nexit 0"""
"""Also makes those folders, where its user may and the image has none of them."""

SESSIONS = f"""{_STAT}
begun() {{ for p in /proc/[0-9]*; do read -r name <"$p/comm" && [ "$name" = evenhand ] && return 0; done; false; }}
tries=$1
while [ "$tries" -gt 0 ] && ! begun; do tries=$((tries - 1)); sleep 0.1; done
for p in /proc/[0-9]*; do look "$p" && [ "$session" != "$$" ] && echo "$session"; done
exit 0
"""
"""Those that the image itself has started, once its ENTRYPOINT has come to KEEP_ALIVE."""

TOOLS = """
on_path=$1; shift
modules() {
    for prefix do printf 'M %s\\n' "$prefix"/lib*/python3*/*-packages/* "$prefix"/lib/node_modules/*; done
}
for given do
    on_path=$((on_path - 1))
    cd -P "$given" 2>/dev/null || continue
    printf 'S %s\\n' *.so* */*.so*
    [ ! -L "$given" ] || echo "L $given"
    [ "$on_path" -ge 0 ] || continue
    case $seen in *":$PWD:"*) continue; esac
    seen=$seen:$PWD:
    echo "F $PWD"
    modules "${PWD%/*}"
    set --
    for program in "$PWD"/*; do
        if [ -f "$program" ]; then printf 'P %s\\n' "$program"; [ ! -L "$program" ] || set -- "$@" "$program"; fi
    done
    # BusyBox's takes one link at a time.
    { readlink -f "$@" || for link do readlink -f "$link"; done; } 2>/dev/null |
        while IFS= read -r target; do printf 'T %s\\n' "$target"; done
done
modules /opt/* /*/*/envs/* /*env /*/*env /*/.*env /root/.local /home/*/.local
echo end
"""
"""Takes a count, so many folders of programs, and other folders. Lists the Links and Shared libraries among them all,
and of the first kind the real Folders, their Programs, the Targets of those that are links, and the Modules nearby.
"""

_EACH = """PATH=/usr/bin:/bin:$PATH; export PATH; xargs -0 sh -c 'find "$@" -exec {} {{}} +' sh 2>/dev/null"""
UNREAD = _EACH.format("touch -h -d @1")
"""Dates the paths of its input, and all below them, to 1970. Python then takes no compiled file for its source."""
READ = _EACH.format('stat -c "%X %f %n"') + ' >"$1"'
"""Writes the time of access, mode and name of each to a file."""

KILL = f"""{_STAT}
exec 2>/dev/null
mark=$1 sessions=" $2 " found=" " new=1
wanted() {{
    [ "$session" != "$$" ] && [ "$session" != 1 ] || return 1
    case $sessions in *" $session "*) [ -n "$mark" ]; return; esac
    case $found in *" $parent "*) return 0; esac
    [ -z "$mark" ] || case $marked in *"$1/environ"*) ;; *) false; esac
}}
while [ -n "$new" ]; do
    new= marked=$([ -z "$mark" ] || grep -l "$mark" /proc/[0-9]*/environ)
    for p in /proc/[0-9]*; do
        pid=${{p#/proc/}}
        case $found in *" $pid "*) continue; esac
        if look "$p" && wanted "$p"; then kill -s STOP "$pid"; found="$found$pid " new=1; fi
    done
done
for pid in $found; do kill -s KILL "$pid"; done
for pid in $found; do while look "/proc/$pid"; do :; done; done
exit 0
"""
"""With a mark: ends those sessions, what has the mark, and their descendants. Without: all but those sessions.

All are stopped before any is killed, so that none forks away or loses the parent by which it is known.
"""

RUN = """
import ctypes, marshal, os, resource, signal, sys

def take(size):
    data = bytearray()
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("The input ended early.")
    return data

def starved():
    for name in ("memory.events", "memory/memory.oom_control"):
        if os.path.exists(name := "/sys/fs/cgroup/" + name):
            with open(name) as file:
                return any(line.startswith("oom_kill ") and int(line[9:]) for line in file)

token, command, env, files, limits = marshal.loads(take(int(sys.argv[1])))
# As the first process it cannot be signalled from inside, and after this it cannot be traced.
ctypes.CDLL(None).prctl(4, ctypes.c_ulong(0))
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.mkdir(env["HOME"])
os.chdir(env["HOME"])
for name, content in files.items():
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(content)
os.write(2, f"{token} 1\\n".encode())
if not (child := os.fork()):
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for name, most in limits.items():
        resource.setrlimit(getattr(resource, name), (most, most))
    try:
        os.execvpe(command[0], command, {"PATH": os.environ["PATH"], **env})
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
while not starved():
    pid, status = os.waitpid(-1, os.WNOHANG)
    if pid == child:
        code = os.waitstatus_to_exitcode(status)
        os._exit(code if code >= 0 else 128 - code)
    if not pid:
        signal.sigtimedwait([signal.SIGCHLD], 0.1)
os._exit(137)
"""
"""The first process of a container for one command. It reads no more of the input than its own part."""

DOCKER = """#!/bin/sh
real=/usr/local/lib/docker/docker label=--label={label}
case "$1 $2" in
    "run "* | "create "*) verb=$1; shift; exec "$real" "$verb" "$label" "$@" ;;
    "container run" | "container create" | "network create" | "volume create")
        kind=$1 verb=$2; shift 2; exec "$real" "$kind" "$verb" "$label" "$@" ;;
esac
exec "$real" "$@"
"""
"""The agent's `docker`, which labels what it makes as the box's."""
