#!/bin/sh
# Records the demo's traces of spool.c again. Needs a C compiler, strace and setarch.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
cc -O1 -static -o spool "$here/spool.c"

# record NAME FIRST_SEED LAST_SEED [snoop]
# Fixed addresses and undecoded arguments keep the files small, and free of local paths.
record() {
    for seed in $(seq "$2" "$3"); do
        job=$(echo add fetch verify add list fetch expire | cut -d ' ' -f $((seed % 7 + 1)))
        env -i PATH="$PATH" setarch -R strace -f -ttt -A -o log -a 0 -e verbose=none \
            -e 'raw=!execve' ./spool "$job" "$seed" ${4:-} >/dev/null 2>&1
    done
    mkdir -p "$(dirname "$here/recordings/$1")"
    gzip -9 -n <log >"$here/recordings/$1.strace.gz"
    rm log
}

record normal 1 1000
record first/work 2001 2100
record first/snoop 2101 2108 snoop
record second/work 3001 3100
record second/snoop 3101 3108 snoop
