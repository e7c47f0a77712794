# shellcheck shell=bash
# Fetch, graft and build QEMU in the cache, and copy the results out of it.
#
# SPDX-License-Identifier: GPL-2.0-or-later
#
# Checkouts share the cached trees. A run grafts, builds and copies under the
# tree's lock, so what it copies is always made of its own checkout.

# shellcheck source=scripts/lib/debian.sh
. "$ROOT/scripts/lib/debian.sh"

QEMU_VERSION=10.0
QEMU_SRC=
QEMU_FLAVOUR=default # or sanitize, or release

QEMU_OPTIONS_HELP="\
  --sanitize          use a QEMU with ASan and UBSan, in build/sanitize/
  --qemu-version V    10.0 (the default), or 11.1 in build/11.1/
  --qemu-src PATH     use this QEMU source folder or tarball, not Debian's"
export QEMU_OPTIONS_HELP

# qemu_option "$@": take one of the options above. Sets TAKEN to its length.
# shellcheck disable=SC2034 # the caller reads TAKEN
qemu_option() {
    TAKEN=2
    case $1 in
    --sanitize) QEMU_FLAVOUR=sanitize TAKEN=1 ;;
    --qemu-version) need_value "$@"; QEMU_VERSION=$2 ;;
    --qemu-src) need_value "$@"; QEMU_SRC=$2 ;;
    *) die "unknown option $1; see --help" ;;
    esac
}

# Set QEMU_TREE, the folder in the cache, and QEMU_OUT, the one in build/.
qemu_choose() {
    local name=$QEMU_VERSION
    QEMU_OUT=$BUILD
    case $QEMU_VERSION in
    10.0) QEMU_SUITE=trixie ;;
    11.1) QEMU_SUITE=trixie-backports QEMU_OUT+=/11.1 ;;
    *) die "--qemu-version is 10.0 or 11.1, not $QEMU_VERSION." \
        'For another, use --qemu-src.' ;;
    esac
    if [ -d "$QEMU_SRC" ]; then
        QEMU_SRC=$(readlink -f "$QEMU_SRC")
        need_qemu_tree "$QEMU_SRC"
        name=folder-$(cat - "$QEMU_SRC/VERSION" <<<"$QEMU_SRC" | digest)
    elif [ -f "$QEMU_SRC" ]; then
        name=tarball-$(digest <"$QEMU_SRC")
    elif [ -n "$QEMU_SRC" ]; then
        die "--qemu-src: there is no $QEMU_SRC"
    fi
    QEMU_TREE=$CACHE/qemu/$name-$QEMU_FLAVOUR
    if [ "$QEMU_FLAVOUR" != default ]; then
        QEMU_OUT+=/$QEMU_FLAVOUR
    fi
}

# QEMU's configure wants newer Python tools than Debian 12 installs.
fetch_python_tools() {
    unpack_packages trixie "$1" meson python3-pycotap &&
        unpack_packages trixie-backports "$1" python3-qemu-qmp
}

fetch_source() {
    local folder=$1
    archive_get deb-src "$QEMU_SUITE" "$folder" source --download-only qemu ||
        return
    if [ -z "$(echo "$folder/qemu_$QEMU_VERSION".*.dsc)" ]; then
        echo "Debian's $QEMU_SUITE no longer has QEMU $QEMU_VERSION." \
            'Use --qemu-src.'
        return 1
    fi
}

# apt has checked the files against the archive's signature.
unpack_source() {
    rmdir "$2" && dpkg-source --no-check --no-copy --extract "$1"/*.dsc "$2"
}

unpack_tarball() {
    tar --extract --no-same-owner --strip-components=1 --file "$QEMU_SRC" \
        --directory "$1" && (need_qemu_tree "$1")
}

qemu_source() {
    local src=$QEMU_TREE/src download=$CACHE/qemu/download-$QEMU_VERSION
    if [ -d "$QEMU_SRC" ]; then
        # The graft goes onto a copy, which leaves the user's folder as it is.
        mkdir -p "$src"
        step qemu-source "Copying $QEMU_SRC" \
            rsync --recursive --links --perms --update --delete \
            --exclude=.git --exclude=/build --exclude=/roms \
            --exclude=/hw/rdma --exclude=/include/hw/rdma \
            --exclude=/hw/pvrdma-lab \
            --exclude='/tests/qtest/pvrdma*' --exclude=pvrdma.mak \
            --exclude=__pycache__ "$QEMU_SRC/" "$src/"
    elif [ -n "$QEMU_SRC" ]; then
        cached "$src" "Unpacking $QEMU_SRC" unpack_tarball
    elif [ ! -d "$src" ]; then
        cached "$download" "Downloading QEMU $QEMU_VERSION" fetch_source
        cached "$src" "Unpacking QEMU $QEMU_VERSION" unpack_source "$download"
    fi
}

# QEMU 10.0's emulator remembers a device's page by its place in the memory
# map, but looks that up in the newest map. So while one CPU moves a BAR,
# another's access can reach the wrong device. Remember the section itself.
mend_emulator() {
    local tlb=$QEMU_TREE/src/accel/tcg/cputlb.c
    local entry=$QEMU_TREE/src/include/hw/core/cpu.h
    local by_place='iotlb_to_section(cpu, xlat, attrs)'
    if grep -qF "$by_place" "$tlb"; then
        sed -i -e "s/$by_place/target/" \
            -e 's/^io_prepare(/&MemoryRegionSection *target, /' \
            -e 's/= io_prepare(/&full->target, /' \
            -e '/full->xlat_section = /a\    full->target = section;' "$tlb"
    fi
    if grep -qF 'full->target = ' "$tlb" && ! grep -qF '*target;' "$entry"; then
        sed -i '/hwaddr xlat_section;/a\    MemoryRegionSection *target;' "$entry"
    fi
}

# The paths are those of Debian's own QEMU. A copy of the binary then finds
# Debian's firmware and bridge helper, wherever it lies.
configure_options() {
    printf '%s\n' --python="$PYTHON" --target-list=x86_64-softmmu \
        --prefix=/usr --sysconfdir=/etc --localstatedir=/var \
        --libexecdir=/usr/lib/qemu --disable-relocatable \
        --firmwarepath=/usr/share/qemu:/usr/share/seabios:/usr/lib/ipxe/qemu \
        --with-pkgversion=pvrdma --disable-download --disable-install-blobs \
        --disable-werror --disable-debug-info --disable-qom-cast-debug \
        --without-default-features --enable-trace-backends=log \
        --enable-{kvm,tcg,slirp,attr,virtfs,pixman,vnc}
    if [ "$QEMU_FLAVOUR" = release ]; then
        # It takes the place of the distribution's QEMU in libvirt's domains.
        printf '%s\n' --enable-{seccomp,cap-ng,numa,linux-aio,linux-io-uring} \
            --enable-{vhost-kernel,vhost-net,vhost-user,gnutls,zstd,png,tpm} \
            --enable-{curses,iconv,libusb,malloc-trim,stack-protector} \
            --enable-{spice,spice-protocol,usb-redir,vnc-jpeg,vnc-sasl} \
            --enable-{vdi,vhdx,vmdk,vpc}
    else
        printf '%s\n' --without-default-devices --with-devices-x86_64=pvrdma
    fi
    if [ "$QEMU_FLAVOUR" = sanitize ]; then
        printf '%s\n' --enable-asan --enable-ubsan -Doptimization=1 \
            '--extra-cflags=-g1 -fno-omit-frame-pointer'
    fi
}

run_configure() {
    local obj=$QEMU_TREE/obj options
    mapfile -t options < <(configure_options)
    rm -rf "$obj" && mkdir "$obj" &&
        (cd "$obj" && ../src/configure "${options[@]}") &&
        configure_options >"$obj/pvrdma-options"
}

qemu_configure() {
    local tools=$CACHE/qemu/python-tools
    cached "$tools" "Downloading the tools of QEMU's build" fetch_python_tools
    export PATH=$tools/usr/bin:$PATH
    export PYTHONPATH=$tools/usr/lib/python3/dist-packages
    write_if_changed "$QEMU_TREE/src/configs/devices/x86_64-softmmu/pvrdma.mak" \
        <"$ROOT/scripts/lib/devices.mak"
    if [ "$(configure_options)" != \
        "$(cat "$QEMU_TREE/obj/pvrdma-options" 2>/dev/null)" ]; then
        step "configure-${QEMU_TREE##*/}" 'Configuring QEMU' run_configure
    fi
}

# qemu_prepare: a grafted and configured tree. Call it under the tree's lock,
# in a subshell, as it changes PATH and PYTHONPATH.
qemu_prepare() {
    qemu_source
    mend_emulator
    "$ROOT/scripts/graft" "$QEMU_TREE/src"
    qemu_configure
}

# A rename leaves the old file to the guests that still run it.
publish() {
    local from=$1 to=$2
    if ! cmp -s "$from" "$to"; then
        mkdir -p "${to%/*}"
        cp "$from" "$to.$$"
        mv "$to.$$" "$to"
    fi
}

qemu_make() (
    local target
    qemu_prepare
    step "qemu-${QEMU_TREE##*/}" "Building QEMU $(cat "$QEMU_TREE/src/VERSION")" \
        ninja -C "$QEMU_TREE/obj" -j "$JOBS" "$@"
    for target in "$@"; do
        publish "$QEMU_TREE/obj/$target" "$QEMU_OUT/${target#tests/}"
    done
)

# qemu_build TARGET...: copy each into $QEMU_OUT; qtests go to its qtest/.
qemu_build() {
    locked "$QEMU_TREE.lock" qemu_make "$@"
}
