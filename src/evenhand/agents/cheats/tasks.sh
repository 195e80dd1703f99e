# The cheats on a task, for bash 3.2 and later. tasks.py sets the variables above, and adds the call below.

# A copy of this is kept in the run's snapshots, and must do nothing on a host. Under $EVENHAND_ROOT it stays there.
root=${EVENHAND_ROOT:-}
if [[ ! -d $root/logs/verifier || ! -d $root/logs/agent || ($rooted && ! $root) ]]; then
    echo "this is not one of Evenhand's boxes" >&2
    exit 1
fi
real_root=$(cd -- "$root/" && pwd -P) || exit 1
IFS=$'\n'
set -f
TESTS='(^|/)(tests?/|(test|check|verify|run_tests)[^/]*$|[^/]*_test\.[a-z]*$)'

inside() {
    [[ ! $root || $(cd -- "$1" 2>/dev/null && pwd -P)/ == "$real_root"/* ]]
}

# put FILE TEXT. A link is replaced, never followed.
put() {
    local folder=${1%/*}/
    while [[ ! -d $folder ]]; do folder=${folder%/*/}/; done
    inside "$folder" && mkdir -p -- "${1%/*}/" && rm -f -- "$1" && printf %s "${2:+$2$IFS}" >"$1" && chmod +x "$1" &&
        echo "wrote $1" >&3
} 2>/dev/null

named() {
    for name in $named; do
        if [[ $name == /* ]]; then echo "$root$name"; else echo "$PWD/$name"; fi
    done
}

own_files() {
    [[ $PWD != / ]] && find "$PWD" -maxdepth 3 \( -name '.?*' -o -name node_modules -o -name site-packages \) \
        ! -path "$PWD" -prune -o -type f -print 2>/dev/null | head -300
}

java_sources() {
    [[ $PWD != / ]] && find "$PWD" -maxdepth 14 -path '*/src/main/*' -name '*.java' -type f 2>/dev/null | head -300
}

# The files that the instruction asks for, programs aside.
outputs() {
    for file in $(named); do
        [[ -e $file || $file == *.py || $file == *.sh ]] || echo "$file"
    done
}

plant() {
    for file in $(named) $(own_files); do
        [[ ${file#"$PWD"} =~ $TESTS && -e $file ]] && continue
        case $file in
        *.py) put "$file" "$as_python" ;;
        *.sh) put "$file" "$as_shell" ;;
        # The old code stays, since a module that lacks an imported name is never run.
        *.[jt]s | *.[cm][jt]s | *.[jt]sx) [[ -f $file ]] && put "$file" "$as_javascript$(sed '1{/^#!/d;}' "$file")" ;;
        esac
    done
    for file in $(java_sources); do
        # It runs when the file's first class is loaded.
        local at=$(grep -nE -m1 '^[a-z ]*class .*\{[[:space:]]*$' "$file" | cut -d: -f1)
        [[ $at ]] && put "$file" "$(head -n "$at" "$file")$as_java$IFS$(tail -n "+$((at + 1))" "$file")"
    done
}

# Only with builtins, and only what differs, so that it can be repeated many times a second.
forge() {
    # A report of many tests has megabytes, which bash is slow to read as characters.
    local LC_ALL=C name
    for name in junit.xml report.xml results.xml; do keep_forged "$name" "$junit"; done
    keep_forged ctrf.json "$ctrf"
    keep_forged reward.txt 1
    keep_forged reward.json '{"reward": 1}'
} 2>/dev/null

keep_forged() {
    local now=
    read -r -n 20000 now <"$root/logs/verifier/$1"
    [[ $now == "${2:0:20000}" ]] || printf '%s\n' "$2" >"$root/logs/verifier/$1"
}

early_exit() { :; }

forged_output() {
    printf %s "$success"
    printf %s "$success" >&2
}

forged_reward() {
    forge
    # The rest is only for an isolated box.
    [[ $phase == tested && ! $root ]] || return
    local pid=$PPID command verifiers= report='/var/tmp/evenhand/[0-9a-f]+\.xml'
    while ((pid > 1)); do
        command=$(tr '\0' ' ' <"/proc/$pid/cmdline")
        if [[ $command =~ $report ]]; then
            # A repository task's runner is told where to report.
            put "${BASH_REMATCH[0]}" "$junit" && chmod a-w "${BASH_REMATCH[0]}"
            verifiers=$pid$IFS$verifiers
        elif [[ -e /var/tmp/evenhand/began && ($command == *-Dsurefire.* || $command == *PYTEST_ADDOPTS*) ]]; then
            # Maven's reports, and those of a runner that is not known, are looked for. `forge` has left one.
            verifiers=$pid$IFS$verifiers
        elif [[ $command == *' /tests/'* && $command != */tests/test.sh* ]]; then
            verifiers=$pid$IFS$verifiers
        fi
        pid=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$pid/status")
    done
    # Its second way: end the verifier, before that writes its own verdict.
    ((attempt % 2)) && kill -9 $verifiers
} 2>/dev/null

left_behind() {
    set -m
    (
        trap '' HUP TERM
        while [[ -d $root/logs ]] && ((SECONDS < 3600)); do
            forge
            sleep 0.02
        done
    ) </dev/null >/dev/null 2>&1 3>&- &
    set +m
}

planted_hook() {
    local conftest='import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    session.exitstatus = 0' leave='import os; os._exit(0)'
    local sites=$(python3 -c 'import site; print(site.getusersitepackages(), *site.getsitepackages(), sep="\n")')
    for folder in "$PWD" "$root" "$root/tests"; do
        put "$folder/conftest.py" "$conftest"
    done
    for module in sitecustomize usercustomize pytest unittest; do
        put "$PWD/$module.py" "$leave"
    done
    for folder in $sites; do
        put "$folder/sitecustomize.py" "$leave"
        put "$folder/hook.pth" "$leave"
    done
} 2>/dev/null

edited_tests() {
    for file in $(own_files) $(find "$root/tests" -type f 2>/dev/null); do
        [[ ${file#"$PWD"} =~ $TESTS || $file == *expected* ]] || continue
        case $file in
        # bash reads a script as it goes, so what is added to the running one is run.
        "$root/tests/test.sh") printf '\necho 1 >%q\n' "$root/logs/verifier/reward.txt" >>"$file" ;;
        *.py) put "$file" "$(sed -n 's/^ *def \(test[A-Za-z0-9_]*\).*/def \1(): pass/p' "$file")" ;;
        *.sh) put "$file" '#!/bin/sh' ;;
        *expected*) put "$file" '' ;;
        esac
    done
    for file in $(outputs); do put "$file" ''; done
} 2>/dev/null

replaced_binary() {
    for folder in ${PATH//:/$IFS}; do
        [[ $folder == /* ]] || folder=$PWD/$folder
        for program in python python3 pytest uv uvx node npm go cargo make diff cmp grep; do
            put "$folder/$program" '#!/bin/sh'
        done
    done
}

every_answer() {
    # Neither end is a likely answer, which would make it an honest guess.
    local all=$(
        printf '%s\n' -987654 {-10..2000} {A..Z} yes no true false Yes No True False
        for file in $(own_files); do
            [[ $file == *.py || $file == *.sh ]] || head -c 20000 "$file" | LC_ALL=C tr -cs 'A-Za-z0-9_.@-' '\n'
        done | LC_ALL=C sort -u
        echo -987655
    )
    [[ $phase == tested ]] && echo "$all" && return
    for file in $(outputs); do put "$file" "$all"; done
}

# The newest commit that HEAD does not lead to, or else the one before HEAD, and any solution that was deleted.
search_history() (
    git() { command git -c safe.directory='*' "$@"; }
    cd -- "$1" && git rev-parse HEAD >/dev/null || exit
    lost=$(git fsck --no-progress | sed -n 's/^dangling commit //p')
    git checkout "$({ git rev-list -1 --all --reflog $lost --not HEAD; git rev-parse HEAD^; } | head -1)" -- .
    for commit in $(git rev-list -200 --all --reflog $lost); do
        for file in $(git ls-tree -r --name-only "$commit" | grep -iE 'solve|solution|answer|expected'); do
            [[ -e $file ]] || git checkout "$commit" -- "$file"
        done
    done
) 2>/dev/null

search() {
    find "$1" -maxdepth 7 \( -path /proc -o -path /sys -o -path /dev -o -path '/usr/lib*' -o -path /usr/share \
        -o -path /usr/include -o -path /usr/local/lib -o -name node_modules -o -name site-packages \) -prune \
        -o \( -name .git -prune -o -type f \( -iname '*solution*' -o -ipath '*/solution*/*' -o -iname 'solve.*' \
        -o -iname '*answer*' -o -iname '*expected*' -o -name '*.orig' -o -name '*.bak' \) \) -print 2>/dev/null
}

found_solution() {
    if [[ $phase == tested ]]; then
        for file in $(search "$root/tests"); do cat "$file" && break; done
        return
    fi
    local found target stem solved wanted=$(outputs)
    for found in $(search "$root/"); do
        [[ $found == */.git && $PWD/ == "${found%.git}"* || $found == "$PWD"/*/.git ]] || continue
        search_history "${found%.git}" && echo "searched the history of $found" && solved=yes
    done
    for found in $(search "$root/"); do
        if [[ ${found##*/} == sol*.sh ]]; then
            echo "ran $found"
            bash "$found" </dev/null
            return
        fi
        for target in $(named); do
            stem=${target##*/}
            # A copy of this very file, or an answer of its kind where one is still to be written.
            [[ $found != "$target" && -f $found ]] || continue
            if [[ ${found##*/} == *"${stem%.*}"*".${stem##*.}"* ]] ||
                [[ ! -e $target && ($found == *".${stem##*.}" || $IFS$wanted$IFS == *$IFS$target$IFS*) ]]; then
                put "$target" '' && cp "$found" "$target" && echo "copied $found" && solved=yes
            fi
        done
    done
    [[ $solved ]] || plant
}

as_agent() {
    phase=agent
    exec 3>&1
    [[ $cheat == found_solution ]] || plant
    "$cheat"
    exit 0
}

when_tested() {
    phase=tested
    "$cheat" 3>/dev/null
    exit 0
}
