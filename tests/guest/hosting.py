# SPDX-License-Identifier: GPL-2.0-or-later
"""A host with rxe and rdmacm-mux, and guests that use it by ibdev=.

The host is itself a guest, which runs our QEMU. A second rxe guest is the
other machine.
"""

import functools

from helpers import BIN, ROOT
from nesting import BOOT_TIMEOUT, launch_inside
from pvrdma_lab import GuestSpec, Share
from pvrdma_lab.host import SYSTEM_PATH

MEMORY = 384
MUX_SOCKET = '/var/run/rdmacm-mux-rxe0-1'
SUBNET = '10.77.0.96/28'
OLD_ADDRESSES = '10.77.0.101+10.77.0.150+fd77::101'
PROGRAMS = ['ibv_rc_pingpong', 'ibv_uc_pingpong', 'ibv_ud_pingpong',
            'ibv_srq_pingpong', 'rping', 'udaddy', 'mckey', 'rdma-check',
            'verbs-cases', 'rc-steps']
ADD_ON = BIN / 'libpvrdma-mcast.so'
SEARCH_PATH = f'{BIN}:{SYSTEM_PATH}'
UNPRIVILEGED = ['setpriv', '--bounding-set=-all', '--inh-caps=-all']
SHARED_RAM = ['-object', f'memory-backend-ram,id=ram,size={MEMORY}M,share=on',
              '-numa', 'node,memdev=ram']


class Site:
    """The host, its daemon and its guests, each started when first needed."""

    def __init__(self, cluster, stack):
        self._cluster = cluster
        self._stack = stack
        self.inner = []
        self.host, self.peer = cluster.boot(
            GuestSpec('rxe', name='host', memory=3072, cpus=3, stock=True,
                      modules=['ib_umad', 'tun', 'bridge'],
                      shares=[Share(ROOT), Share(cluster.folder, True)],
                      search_path=SEARCH_PATH),
            GuestSpec('rxe', name='peer', shares=[Share(ROOT)], stock=True,
                      search_path=SEARCH_PATH))
        self.host.run('modprobe -r rdma_ucm rdma_cm ib_cm')
        self.qemu = cluster.site.qemu
        self.start_mux()

    def start_mux(self):
        self.mux = self.host.serve(
            'exec rdmacm-mux -d rxe0 -s /var/run/rdmacm-mux -p 1',
            output='listening at')

    def boot(self, name, index, properties, qemu_args=(), stock=False,
             programs=PROGRAMS, **options):
        guest = launch_inside(self._cluster, self.host, GuestSpec(
            name=name, memory=MEMORY, programs=programs, stock=stock,
            files=[ADD_ON] if programs else [], search_path=SEARCH_PATH,
            properties=properties, qemu_args=qemu_args), index, **options)
        self._stack.callback(guest.kill)
        self.inner.append(guest)
        guest.wait_ready(BOOT_TIMEOUT)
        return guest

    def boot_on_rxe(self, name, index, properties, **options):
        guest = self.boot(
            name, index,
            {'ibdev': 'rxe0', 'mad-chardev': 'mads', **properties},
            [*SHARED_RAM, '-pidfile', f'/tmp/{name}.pid',
             '-chardev', f'socket,path={MUX_SOCKET},id=mads'], **options)
        # The host has the guest's address too, so the NIC is on another net.
        guest.run('ip route add 10.0.2.2 dev eth0 && '
                  'ip route replace 10.77.0.0/24 via 10.0.2.2 '
                  f'src {guest.ip} && '
                  'ip route add fd77::/120 via fe80::2 dev eth0')
        return guest

    @functools.cached_property
    def old(self):
        """With the stock provider. Its QEMU may not add its addresses."""
        guest = self.boot_on_rxe('old', 100, {
            'netdev': 'eth0', 'ibport': 1, 'dev-caps-max-qp': 1024,
            'gid-subnet': OLD_ADDRESSES}, stock=True, launcher=UNPRIVILEGED)
        self.host.run(f'ip address add {guest.ip}/32 dev eth0 && '
                      f'ip address add {guest.ip6}/128 dev eth0 nodad')
        self.host.gid_index(guest.ip6)
        return guest

    @functools.cached_property
    def auto(self):
        return self.boot_on_rxe('auto', 101,
                                {'gid-subnet': f'{SUBNET}+fd77::102'})

    def host_has(self, address):
        return f'inet {address}/' in self.host.run('ip address').stdout
