# SPDX-License-Identifier: GPL-2.0-or-later
"""Debian 13's rdma-core, unpacked in the cache."""

import shlex

from helpers import ROOT
from packages import cached
from pvrdma_lab import host

_TRIXIE = '''
    ibverbs-providers libibverbs-dev libibverbs1 librdmacm1t64 python3-pyverbs
    libbz2-1.0 libc6 libexpat1 libffi8 libgcc-s1 liblzma5 libnl-3-200
    libnl-route-3-200 libssl3t64 libzstd1 zlib1g
    libpython3.13 libpython3.13-minimal libpython3.13-stdlib python3-minimal
    python3.13-minimal'''.split()


def debian_13():
    """Return a tree with its rdma-core and Python."""
    def unpack(into):
        into.mkdir()
        host.run(['bash', '-ec', '. "$0"; unpack_packages trixie "$@"',
                  ROOT / 'scripts/lib/debian.sh', into, *_TRIXIE])
        # Guests would compile it at each start, and slowly.
        host.run(['unshare', '--mount', 'sh', '-ec', _overlay(into) + (
            f'/usr/bin/python3 -m compileall -q {into}/usr/lib/python3.13')])

    return cached('rdma-core/trixie', unpack)


def _overlay(tree):
    lower = shlex.quote(f'lowerdir={tree}/usr:/usr')
    return f'mount -n -t overlay -o {lower} overlay /usr; '


def under(tree, line):
    """Return a command that runs a shell line with *tree* laid over /usr."""
    return ['unshare', '--mount', 'sh', '-ec', _overlay(tree) + line]
