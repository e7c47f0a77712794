# SPDX-License-Identifier: GPL-2.0-or-later
"""Boot and drive connected guests that have RDMA devices.

    with Cluster(Switch()) as cluster:
        a, b = cluster.boot(GuestSpec(fabric=True), GuestSpec(fabric=True))
        server = a.serve(['rping', '-s', '-C', 3])
        b.run(['rping', '-c', '-C', 3, '-a', a.ip])
        server.wait()
"""

from .cluster import Cluster
from .device import Device
from .errors import CommandError, GuestGone, KernelBug, LabError, LabTimeout
from .faults import Faults
from .guest import Guest
from .host import Command, wait_until
from .meter import Meter
from .network import Bridge, Network
from .process import Process, Result
from .reports import KernelReport
from .spec import GuestSpec, Share
from .switch import Switch

__all__ = [
    'Bridge', 'Cluster', 'Command', 'CommandError', 'Device', 'Faults',
    'Guest', 'GuestGone', 'GuestSpec', 'KernelBug', 'KernelReport', 'LabError',
    'LabTimeout', 'Meter', 'Network', 'Process', 'Result', 'Share', 'Switch',
    'wait_until',
]
