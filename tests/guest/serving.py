# SPDX-License-Identifier: GPL-2.0-or-later
"""Debian's own QEMU, and guests whose devices are pvrdma-servers."""

import functools
import pathlib

from helpers import ROOT, Guests
from pvrdma_lab import Bridge, Cluster, host


@functools.cache
def distribution_qemu():
    return pathlib.Path(
        host.run([ROOT / 'scripts/lib/distribution-qemu']).strip())


def served_pool():
    """The body of a `guest_pool` fixture."""
    with Cluster(Bridge(), qemu=distribution_qemu()) as cluster:
        yield Guests(cluster, vfio_user=True)
