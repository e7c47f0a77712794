# shellcheck shell=bash
# Minimal roots of Debian's $SUITE, kept in $FOLDER, and commands in them.
#
# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck disable=SC2016 # apt and the inner shells expand these

# As small as Debian's own container image, and with this host's mirrors.
bootstrap() {
    local mirror security
    mirror=$(debian_mirror) || return
    security=$(apt-get indextargets --format '$(REPO_URI)' \
        'Label: Debian-Security' | sed -n 1p)
    mmdebstrap --variant=minbase --dpkgopt=force-unsafe-io \
        "$SUITE" "$1/root.tar" "deb $mirror $SUITE main" \
        ${security:+"deb $security $SUITE-security main"}
}

# enter NAME SCRIPT: its mounts and processes end with it. The root is moved
# over /, as a mere chroot may not make user namespaces.
enter() {
    unshare --mount --pid --fork --kill-child sh -ec '
        mount --bind "$0" "$0"
        cd "$0"
        mount -t proc proc proc
        mount -t tmpfs -o mode=755 tmpfs run
        mount --rbind /dev dev
        mount --rbind /sys sys
        mount --move . /
        chroot . env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin \
            DEBIAN_FRONTEND=noninteractive bash -ec "$1"' "$FOLDER/$1" "$2"
}

enter_as_user() {
    local script="set -e; $2"
    enter "$1" "runuser --login user --shell /bin/bash --command ${script@Q}"
}

# fill_root PACKAGE... FOLDER
fill_root() {
    local into=${*: -1} packages=("${@:1:$#-1}")
    tar --extract --xattrs --xattrs-include='*' --directory "$into" \
        --file "$FOLDER/base/root.tar" &&
        echo '127.0.0.1 localhost' >"$into/etc/hosts" &&
        enter "${into##*/}" "useradd --create-home user
            apt-get update
            apt-get install --yes --no-install-recommends ${packages[*]}"
}

# make_root NAME [PACKAGE...]: with an ordinary user, "user".
make_root() {
    local name=$1
    shift
    cached "$FOLDER/base" "Fetching $SUITE" bootstrap
    cached "$FOLDER/$name" "Making the root \"$name\"" fill_root "$@"
}

# copy_checkout FOLDER: a file that is the same keeps its time, for ninja.
copy_checkout() {
    rsync --recursive --links --perms --checksum --delete --exclude=/.git \
        --exclude-from="$ROOT/.gitignore" "$ROOT/" "$1/"
}
