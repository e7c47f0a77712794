# SPDX-License-Identifier: GPL-2.0-or-later
"""Two guests that have the fabric, and virtio-net for TCP to compete on."""

import dataclasses
import os
from typing import NamedTuple

from guests import GuestRig
from perftest import MTU
from pvrdma_lab import Guest
from pvrdma_lab.rdma import join_fabric
from traffic import Traffic

VHOST = os.access('/dev/vhost-net', os.R_OK | os.W_OK)
VIRTIO_NIC = 'eth1'


class Way(NamedTuple):
    subject: str
    transport: str
    link: str

    def address(self, guest: Guest) -> str:
        return guest.ip if self == RDMA else f'10.78.0.{guest.index + 1}'


RDMA = Way('RDMA', 'rdma', 'fabric')
TCP = Way('virtio-net', 'tcp', VIRTIO_NIC)


class ApplicationRig(GuestRig):
    table = 'NVMe and MPI'

    def open(self) -> None:
        # On one bridge, either NIC would answer ARP for both addresses.
        bridge = self.bed.new_bridge()
        spec, specs = self.bed.spec(), []
        for number in range(2):
            port = self.bed.bridge.plug()
            self.callback(self.bed.bridge.unplug, port)
            self.bed.attach(str(port.tap), bridge)
            specs.append(dataclasses.replace(
                spec, fabric=True, modules=['virtio_net'], qemu_args=[
                    *spec.qemu_args, '-netdev',
                    f'{port.netdev},id=net1,vhost={"on" if VHOST else "off"}',
                    '-device', 'virtio-net-pci,netdev=net1,romfile=,'
                    f'mac=52:54:00:00:01:{number:02x}']))
        self.server, self.client = self.boot(*specs)
        for guest in self.server, self.client:
            guest.run(['ip', '-batch', '-'], stdin=(
                f'link set {VIRTIO_NIC} mtu {MTU} up\n'
                f'address add {TCP.address(guest)}/24 dev {VIRTIO_NIC}\n'))
        join_fabric(self.server, self.client)

    def traffic(self, way: Way) -> Traffic:
        return Traffic([self.server, self.client], way.link)
