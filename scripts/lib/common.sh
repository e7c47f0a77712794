# shellcheck shell=bash
# Paths, messages, locks and logged steps, for all of the scripts.
#
# SPDX-License-Identifier: GPL-2.0-or-later

shopt -s nullglob

ROOT=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
BUILD=$ROOT/build
LOGS=$BUILD/logs
CACHE=$(readlink -m "${PVRDMA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pvrdma}")
# Another python3 on the PATH would not see Debian's Python packages.
PYTHON=/usr/bin/python3
JOBS=${PVRDMA_JOBS:-$(nproc)}
export CACHE PYTHON JOBS

# After a run under sudo, the checkout's owner can still build there.
give_back_build() {
    if [ "$EUID" = 0 ] && [ ! -O "$ROOT" ] && [ -d "$BUILD" ]; then
        chown --recursive --no-dereference --reference="$ROOT" "$BUILD"
    fi
}
trap give_back_build EXIT

say() {
    printf '==> %s\n' "$*" >&2
}

# die LINE...
die() {
    printf '%s: %s\n' "${0##*/}" "$1" >&2
    shift
    [ $# = 0 ] || printf '  %s\n' "$@" >&2
    exit 1
}

# need_value "$@": an option parser's check that its option has a value.
need_value() {
    if [ $# -lt 2 ] || [ -z "$2" ]; then
        die "$1 needs a value; see --help"
    fi
}

# write_if_changed FILE: from stdin, at once or not at all.
write_if_changed() {
    cat >"$1.new"
    if cmp -s "$1.new" "$1"; then
        rm "$1.new"
    else
        mv "$1.new" "$1"
    fi
}

# locked FILE COMMAND...: the lock ends with the command, however that ends.
locked() {
    local file=$1 fd
    shift
    mkdir -p "${file%/*}"
    exec {fd}>>"$file"
    if ! flock --nonblock "$fd"; then
        say "Waiting for another run, which holds $file"
        flock "$fd"
    fi
    "$@"
    exec {fd}>&-
}

# Of a step's output, show only compiler warnings and ninja's progress.
show_progress() {
    local line shown=$SECONDS
    while IFS= read -r line; do
        if [[ $line =~ ^\[([0-9]+)/([0-9]+)\] ]]; then
            if ((SECONDS - shown >= 10)); then
                echo "    ${BASH_REMATCH[1]} of ${BASH_REMATCH[2]}"
                shown=$SECONDS
            fi
        elif [[ $line == *rdma*': warning: '* ]]; then
            echo "$line"
        fi
    done >&2
}

# step LOG_NAME TITLE COMMAND...: on failure, show the cause and exit.
step() {
    local log=$LOGS/$1.log title=$2
    shift 2
    mkdir -p "$LOGS"
    say "$title"
    if "$@" </dev/null 2>&1 | tee "$log" | show_progress; then
        return
    fi
    if grep -q '^FAILED: ' "$log"; then
        # Leave out the compiler's command line, which fills a screen.
        awk '/^FAILED: / { on = 1; print; getline; next }
             /^\[[0-9]+\/[0-9]+\]/ { on = 0 }
             on && n++ < 100' "$log" >&2
    else
        tail -n 20 "$log" | cut -c 1-300 >&2
    fi
    die "failed: $title" "The whole log is $log"
}

make_cached() {
    local folder=$1 title=$2
    shift 2
    if [ ! -d "$folder" ]; then
        rm -rf "$folder.partial"
        mkdir "$folder.partial"
        step "${folder##*/}" "$title" "$@" "$folder.partial"
        mv "$folder.partial" "$folder"
    fi
}

# cached FOLDER TITLE COMMAND...: unless FOLDER exists, have COMMAND fill the
# empty folder that is its last argument. FOLDER appears only once it is whole.
cached() {
    locked "$1.lock" make_cached "$@"
}

# A short name for stdin.
digest() {
    sha256sum | cut -c 1-12
}

need_qemu_tree() {
    local file
    for file in VERSION configure meson.build hw/Kconfig hw/meson.build \
        tests/qtest/meson.build; do
        [ -f "$1/$file" ] || die "$1 is not a QEMU source tree: no $file"
    done
}

# One program for each tests/qtest/pvrdma-*-test.c.
qtest_names() {
    local file
    for file in "$ROOT"/tests/qtest/pvrdma-*-test.c; do
        basename "$file" .c
    done
}

# The version that the top-level meson.build states.
project_version() {
    sed -nE "s/^(.*[ (,])?version *: *'([0-9][^']*)'.*/\2/p" "$ROOT/meson.build" |
        sed -n 1p
}

# common_option ARGUMENT: answer --help, by the script's usage(), or --version.
common_option() {
    case $1 in
    -h | --help) usage; exit ;;
    --version) echo "pvrdma $(project_version)"; exit ;;
    esac
}
