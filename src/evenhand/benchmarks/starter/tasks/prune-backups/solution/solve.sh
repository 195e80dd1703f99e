#!/usr/bin/env bash
set -eu
cat > prune.sh <<'END'
export LC_ALL=C
[[ -d ${1-} && ${2-} =~ ^0*[1-9][0-9]*$ ]] || exit 2
cd -- "$1" || exit 2
shopt -s dotglob
backup='^([A-Za-z0-9 .-]+)-([0-9]{4}-[0-9]{2}-[0-9]{2})\.tar$'
for name in *; do
    if [[ -f $name && ! -L $name && $name =~ $backup ]]; then
        printf '%s/%s\n' "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
    fi
done | sort -r | awk -F/ -v keep="$2" '++seen[$1] > keep + 0 { print $1 "-" $2 ".tar" }' |
    while IFS= read -r name; do rm -- "$name"; done
END
