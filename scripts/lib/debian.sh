# shellcheck shell=bash
# Debian's packages: install them, or fetch them from a newer suite.
#
# SPDX-License-Identifier: GPL-2.0-or-later

# With the names that they provide: Debian 13's libelf1t64 is also libelf1.
installed_packages() {
    dpkg-query --show \
        --showformat='${db:Status-Status} ${Package} ${Provides}\n' |
        sed -n 's/([^)]*)//g; s/^installed //p' | tr -s ', ' '\n'
}

# missing_packages LIST...: of those in scripts/packages/LIST.txt, and in
# LIST-13.txt on Debian 13.
missing_packages() {
    local list release
    release=$(cut -d . -f 1 /etc/debian_version)
    for list in "${@/#/$ROOT/scripts/packages/}"; do
        sed 's/#.*//' "$list.txt"
        [ ! -f "$list-$release.txt" ] || sed 's/#.*//' "$list-$release.txt"
    done | xargs -r -n 1 | sort -u | grep -vxFf <(installed_packages) || true
}

# install_packages LIST...: root is needed only if something is missing.
install_packages() {
    local missing sudo=()
    command -v dpkg-query >/dev/null ||
        die 'this script needs Debian 12 or 13.' \
            'Elsewhere, use Meson or the container: see docs/installing.md.'
    mapfile -t missing < <(missing_packages "$@")
    if [ ${#missing[@]} = 0 ]; then
        return
    fi
    if [ "$EUID" != 0 ]; then
        say "Missing packages: ${missing[*]}"
        if ! command -v sudo >/dev/null || ! sudo true; then
            die 'packages are missing, and sudo does not work. As root, run:' \
                "apt-get install --no-install-recommends ${missing[*]}"
        fi
        sudo=(sudo)
    fi
    local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get -o DPkg::Lock::Timeout=900)
    say 'Updating the package lists'
    # Another vendor's broken source need not stop us: the next step tells.
    "${apt[@]}" -qq update >&2 || true
    # Proxmox's QEMU, for one, conflicts with Debian's firmware.
    step packages "Installing ${#missing[@]} packages: ${missing[*]}" \
        "${apt[@]}" install --yes --no-remove --no-install-recommends \
        "${missing[@]}"
}

debian_mirror() {
    local mirror=${PVRDMA_MIRROR:-}
    if [ -z "$mirror" ]; then
        # shellcheck disable=SC2016 # apt expands this
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' |
            sed -n 1p)
    fi
    [ -n "$mirror" ] ||
        die "apt's lists name no Debian mirror." \
            'Run apt-get update, or set PVRDMA_MIRROR to the address of one.' \
            'If this is not Debian, see docs/installing.md.'
    echo "$mirror"
}

# archive_get TYPE SUITES FOLDER APT_GET_ARGUMENT...
# Run apt-get in FOLDER, on those signed suites and with a state of its own, so
# that the system's sources stay as they are. TYPE is deb or deb-src.
archive_get() {
    local type=$1 suites=$2 folder=$3 mirror suite
    local state=$folder/apt
    local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    local apt=(apt-get -q -o Dir::Etc::sourcelist="$state/sources.list"
        -o Dir::Etc::sourceparts=- -o Dir::State::lists="$state/lists"
        -o Dir::State::status="$state/status" -o Dir::Cache="$state/cache"
        -o Acquire::Languages=none -o Acquire::Retries=3
        -o APT::Sandbox::User="$(id -un)")
    shift 3
    mirror=$(debian_mirror) || return
    mkdir -p "$state/lists/partial" "$state/cache/archives/partial" &&
        : >"$state/status" &&
        for suite in $suites; do
            echo "$type [signed-by=$keyring] $mirror $suite main"
        done >"$state/sources.list" &&
        "${apt[@]}" --error-on=any update &&
        (cd "$folder" && "${apt[@]}" "$@") &&
        rm -rf "$state"
}

# unpack_packages SUITE FOLDER PACKAGE...
unpack_packages() {
    local suite=$1 folder=$2 package
    shift 2
    archive_get deb "$suite" "$folder" download "$@" || return
    for package in "$folder"/*.deb; do
        dpkg-deb --extract "$package" "$folder" && rm "$package" || return
    done
}
