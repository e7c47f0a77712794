# SPDX-License-Identifier: GPL-2.0-or-later
"""MPI jobs: what their launchers need, and whether they used RDMA."""

import re
from collections.abc import Sequence

from ..guest import Guest
from .job import GUEST_BIN, GUEST_DIR
from .terminal import Status, Terminal

_RSH = f'{GUEST_BIN}/lab-rsh'
_OPEN_MPI_HOSTS = f'{GUEST_DIR}/hosts.openmpi'
_MPICH_HOSTS = f'{GUEST_DIR}/hosts.mpich'
# UCX's strong fence READs with a key that only mlx5 has. This is in a file,
# as a UCX that is too old for the setting would warn of the variable.
_UCX_CONF = 'UCX_FENCE_MODE=weak\n'
_SETTINGS = {
    'HOME': GUEST_DIR,  # for ucx.conf
    # Only verbs, so that a fault cannot hide behind TCP
    'UCX_TLS': 'rc_v,self',
    'FI_PROVIDER': 'verbs',
    # Open MPI
    'OMPI_ALLOW_RUN_AS_ROOT': '1',
    'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
    'OMPI_MCA_pml': 'ucx',
    'OMPI_MCA_osc': 'ucx',
    'OMPI_MCA_btl': 'self',
    # Left alone, it uses UCX only on one vendor's adapters.
    'OMPI_MCA_pml_ucx_devices': 'any',
    'OMPI_MCA_pml_ucx_tls': 'any',
    # The launcher of Open MPI 4
    'OMPI_MCA_plm_rsh_agent': _RSH,
    'OMPI_MCA_orte_default_hostfile': _OPEN_MPI_HOSTS,
    'OMPI_MCA_rmaps_base_oversubscribe': '1',
    'OMPI_MCA_rmaps_base_mapping_policy': 'node',
    'OMPI_MCA_hwloc_base_binding_policy': 'none',
    # That of Open MPI 5
    'PRTE_MCA_plm_ssh_agent': _RSH,
    'PRTE_MCA_prte_default_hostfile': _OPEN_MPI_HOSTS,
    'PRTE_MCA_rmaps_default_mapping_policy': 'node:oversubscribe',
    'PRTE_MCA_hwloc_default_binding_policy': 'none',
    # That of MPICH
    'HYDRA_LAUNCHER': 'rsh',
    'HYDRA_LAUNCHER_EXEC': _RSH,
    'HYDRA_HOST_FILE': _MPICH_HOSTS,
}
_RXE_SETTINGS = {
    # UCX takes rxe's IPv4 datagrams for IPv6, and drops them.
    'UCX_IB_GID_INDEX': '0',
    # For its default number of peers, libfabric wants a larger CQ than rxe's.
    'FI_UNIVERSE_SIZE': '16',
}
_FROM_OTHER_GUESTS = ('rx-fabric-packets', 'rx-netdev-packets',
                      'rx-socket-packets', 'rx-host-messages')
_UDP_RECEIVED = re.compile(r'^(?:Udp:|Udp6InDatagrams)\s+(\d+)', re.MULTILINE)


def prepare(guests: Sequence[Guest]) -> dict[str, str]:
    """Write a job's files, and return the variables of its launcher."""
    for guest in guests:
        guest.write(f'{GUEST_DIR}/ucx.conf', _UCX_CONF)
    for file, separator in (_OPEN_MPI_HOSTS, ' slots='), (_MPICH_HOSTS, ':'):
        guests[0].write(file, ''.join(
            f'{guest.name}{separator}{guest.spec.cpus}\n' for guest in guests))
    has_rxe = any(guest.spec.kind == 'rxe' for guest in guests)
    return {**_SETTINGS, **(_RXE_SETTINGS if has_rxe else {})}


def _arrivals(guest: Guest) -> list[int]:
    """Return counts that all grow with RDMA from another guest."""
    if guest.spec.kind == 'pvrdma':
        return [sum(count for device in guest.devices
                    for name, count in device.totals().items()
                    if name in _FROM_OTHER_GUESTS)]
    # rxe counts its loopback too, but that does not pass through UDP.
    snmp = guest.read('/proc/net/snmp') + guest.read('/proc/net/snmp6')
    return [sum(map(int, _UDP_RECEIVED.findall(snmp))),
            sum(int(guest.read(f'{device.port_path}/hw_counters/rcvd_pkts'))
                for device in guest.devices)]


class RdmaCheck:
    """A job can end with 0 as one rank, as unrelated ranks, or over TCP."""

    def __init__(self, guests: Sequence[Guest]) -> None:
        self._before = {guest: _arrivals(guest) for guest in guests}

    def verdict(self, terminal: Terminal, needs_all: bool) -> int:
        """Judge the traffic since this was made, and return a status."""
        idle = [guest.name for guest, before in self._before.items()
                if any(old == new
                       for old, new in zip(before, _arrivals(guest)))]
        total = len(self._before)
        if not idle or total == 1:
            return 0
        if len(idle) == total:
            terminal.note('the job moved nothing by RDMA between the guests. '
                          'Did it have ranks in several, and is --launcher '
                          'from the MPI that built the program?')
        else:
            terminal.note(f'the job used RDMA in {total - len(idle)} of '
                          f'{total} guests: none reached {", ".join(idle)}')
            if not needs_all:
                return 0
        terminal.note('if that is as meant, give --no-rdma-check')
        return Status.LAB_FAILED
