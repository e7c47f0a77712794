# SPDX-License-Identifier: GPL-2.0-or-later
"""The cluster and network that all of a run's guests share."""

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path

from measure import RELEASE, ROOT, Rig
from perftest import MTU
from pvrdma_lab import Bridge, Cluster, Guest, GuestSpec, LabError, host

_MEMORY = 1536


class Bed(contextlib.ExitStack):
    """It has a cluster from start() until it closes."""

    def __init__(self) -> None:
        super().__init__()
        self.properties: Mapping[str, str] = {}
        """For our device, and not for the release's."""
        self._bridges = itertools.count(1)

    def start(self) -> None:
        self.bridge = Bridge()
        self.cluster = self.enter_context(Cluster(self.bridge))

    def spec(self, stock: bool = False, iothread: bool = False) -> GuestSpec:
        properties = {**({'iothread': 'io0'} if iothread else {}),
                      **self.properties}
        objects = (['-object', f'iothread,id={properties["iothread"]}']
                   if 'iothread' in properties else [])
        return GuestSpec(mtu=MTU, memory=_MEMORY, stock=stock,
                         properties=properties, qemu_args=objects)

    def released_spec(self) -> GuestSpec:
        qemu = host.run([ROOT / 'scripts/lib/released-qemu', RELEASE]).strip()
        return GuestSpec(mtu=MTU, memory=_MEMORY, stock=True, qemu=Path(qemu))

    def served_spec(self, stock: bool) -> GuestSpec:
        qemu = host.run([ROOT / 'scripts/lib/distribution-qemu']).strip()
        return GuestSpec(mtu=MTU, memory=_MEMORY, stock=stock, qemu=Path(qemu),
                         vfio_user=True)

    def new_bridge(self) -> str:
        name = f'br{next(self._bridges)}'
        self.bridge.run(f'ip link add {name} up type bridge mcast_snooping 0')
        return name

    def attach(self, interface: str, bridge: str) -> None:
        self.bridge.run(['ip', 'link', 'set', interface, 'mtu', MTU,
                         'master', bridge, 'up'])


class GuestRig(Rig):
    def __init__(self, bed: Bed) -> None:
        super().__init__()
        self.bed = bed

    def boot(self, *specs: GuestSpec) -> list[Guest]:
        """They last until the rig closes."""
        guests = self.bed.cluster.boot(*specs)
        for guest in guests:
            self.callback(self.bed.cluster.remove, guest)
        # Ours declines in silence where it does not fit.
        first = guests[0]
        wanted = 'stock' if first.spec.stock else 'ours'
        if first.spec.kind == 'pvrdma' and first.provider_in_use() != wanted:
            raise LabError(f'the provider in {first.name} is not {wanted}')
        return guests
