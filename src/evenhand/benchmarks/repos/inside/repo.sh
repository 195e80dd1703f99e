# The steps of a repository task that use git. Usage: bash repo.sh STEP [ARGUMENT]
set -euo pipefail
state=/var/tmp/evenhand
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_LITERAL_PATHSPECS=1
export GIT_DIR=/testbed/.git GIT_WORK_TREE=/testbed
mkdir -p /testbed "$state"
cd /testbed

# A new repository that holds one commit and nothing else. Its pack is on standard input.
new_repository() {
    rm -rf .git
    GIT_DEFAULT_HASH=$( ((${#1} == 64)) && echo sha256 || echo sha1) git init -q --template=
    mkdir -p .git/info .git/cache
    printf '[user]\n\tname = agent\n\temail = agent@localhost\n' >>.git/config
    printf '%s\n' __pycache__/ '*.pyc' .pytest_cache/ node_modules/ .venv/ /venv/ >.git/info/exclude
    git index-pack --stdin >/dev/null
    echo "$1" >.git/shallow
    echo 'ref: refs/heads/main' >.git/HEAD
    git update-ref HEAD "$1"
}

# What the environment brought is no part of a patch.
note_start() {
    git ls-files -z --others --exclude-standard | sed -z 's/[][*?\\ ]/\\&/g; s,^,/,' | tr '\0' '\n' >"$state/brought"
    cat "$state/brought" >>.git/info/exclude
    git write-tree >"$state/start"
}

# checkout COMMIT <PACK
checkout() {
    new_repository "$1"
    git reset -q --hard
    note_start
}

# adopt COMMIT: for an image that has the code, and perhaps later commits too.
adopt() {
    # SWE-bench's images commit their own changes to the build files on top of the task's commit.
    if git cat-file -e "$1^{commit}" 2>/dev/null && [[ $(git rev-parse HEAD) != "$1"* ]] &&
        [[ $(git log -1 --format=%s) != SWE-bench ]]; then
        git reset -q --hard "$1"
    fi
    local head
    head=$(git rev-parse HEAD)
    git rev-list --objects --no-walk HEAD | git pack-objects -q --window=0 --stdout >"$state/pack"
    git ls-files -z --stage | sed -zn 's,^160000[^\t]*\t\(.*\),\1/.git,p' | xargs -0r rm -rf --
    new_repository "$head" <"$state/pack"
    rm "$state/pack"
    git reset -q
    git add -u
    note_start
}

# A copy to compare with, whatever the agent does to its own.
remember() {
    cp -a .git "$state/git"
}

# Write all that has changed since `remember` as change.patch.
take() {
    rm -rf "$state/change.patch"
    # An ignored file counts if the agent has added it to git.
    git ls-files -z --cached --ignored --exclude-standard >"$state/forced" 2>/dev/null || :
    export GIT_DIR=$state/git
    xargs -0r git add -f --ignore-errors -- <"$state/forced" 2>/dev/null || :
    git add -A --ignore-errors 2>/dev/null || :
    git diff-index --cached --binary --no-renames -p "$(cat "$state/start")" >"$state/change.patch"
}

# apply <PATCH, as leniently as SWE-bench's harness does.
apply() {
    local file=$state/given.patch
    cat >"$file"
    git apply --whitespace=nowarn --index "$file" && return
    git apply --whitespace=nowarn --3way "$file" && return
    git read-tree -u --reset "$(cat "$state/start")"
    patch --batch --fuzz=5 -p1 --dry-run -i "$file" && patch --batch --fuzz=5 -p1 --no-backup-if-mismatch -i "$file"
}

# List what change.patch changes. git's own account of that cannot be misled by the patch's headers.
# Exit status 3 says that it does not apply.
list_changes() {
    export GIT_INDEX_FILE=$state/index
    local start
    start=$(cat "$state/start")
    git read-tree "$start"
    [[ ! -s $state/tests.patch ]] || git apply --whitespace=nowarn --cached "$state/tests.patch" || exit 4
    git write-tree >"$state/tests"
    git read-tree "$start"
    [[ ! -s $state/change.patch ]] || git apply --whitespace=nowarn --cached "$state/change.patch" || exit 3
    git diff-index --cached --name-status --no-renames -z "$start" >"$state/changed"
}

# put_back <PATHS: write the changed files, but those paths as the tests have them.
put_back() {
    local tree
    GIT_INDEX_FILE=$state/index xargs -0r git reset -q "$(cat "$state/tests")" --
    tree=$(GIT_INDEX_FILE=$state/index git write-tree)
    git read-tree -u --reset "$tree"
    touch "$state/began"
    # A report must be newer than that, and a file's time moves in ticks.
    sleep 0.01
}

# The JUnit files that were written since `put_back`.
find_reports() {
    find /testbed /tmp /logs/verifier \( -name node_modules -o -name .git \) -prune -o \
        -type f -name '*.xml' -newer "$state/began" -exec grep -lZ '<testsuite' {} + >"$state/reports" 2>/dev/null || :
}

"$@"
