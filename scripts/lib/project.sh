# shellcheck shell=bash
# Build the top-level meson project, which needs no QEMU, and the guest image.
#
# SPDX-License-Identifier: GPL-2.0-or-later

# meson_setup NAME [VARIABLE=VALUE...] meson setup [OPTION...]
meson_setup() {
    local folder=$BUILD/$1 name=$1 wanted
    shift
    wanted="$ROOT $*"
    if [ "$wanted" != "$(cat "$folder/pvrdma-options" 2>/dev/null)" ]; then
        rm -rf "$folder"
        step "$name-setup" "Configuring build/$name" \
            env "$@" "$folder" "$ROOT"
        echo "$wanted" >"$folder/pvrdma-options"
    fi
}

link_programs() {
    local program
    mkdir -p "$BUILD/bin"
    find "$BUILD/bin" -xtype l -delete
    find "$BUILD/contrib" -name 'meson-*' -prune -o \
        -type f -executable -print0 |
        while IFS= read -r -d '' program; do
            ln -sfn "..${program#"$BUILD"}" "$BUILD/bin/${program##*/}"
        done
}

make_contrib() {
    local qemu=$BUILD/qemu-system-x86_64
    [ -f "$qemu" ] || qemu=
    meson_setup contrib meson setup --buildtype=debugoptimized \
        -Dtest_programs=true -Dqemu="$qemu"
    step contrib 'Building the tools' ninja -C "$BUILD/contrib" -j "$JOBS"
    link_programs
}

# The programs of contrib/ and of the guest tests, linked from build/bin/.
contrib_build() {
    locked "$BUILD/contrib.lock" make_contrib
}

make_unit() {
    meson_setup unit CC=clang meson setup --buildtype=debugoptimized \
        -Doptimization=1 -Db_sanitize=address,undefined -Db_lundef=false \
        -Dc_args=-fno-sanitize-recover=all -Dfuzzers=true
    step unit 'Updating build/unit' ninja -C "$BUILD/unit" -j "$JOBS" "$@"
}

# unit_build TARGET...: the whole project under sanitizers, in build/unit/.
unit_build() {
    locked "$BUILD/unit.lock" make_unit "$@"
}

image_build() {
    say 'Checking the guest image'
    PYTHONPATH=$ROOT/contrib/lab "$PYTHON" -m pvrdma_lab.image >/dev/null ||
        die 'failed: building the guest image'
}
