# SPDX-License-Identifier: GPL-2.0-or-later
"""The device as the stock driver finds it, reloads it and leaves it idle."""

import pathlib
import re
import signal
import time

import pytest

from checking import run_cases
from helpers import KIB, paths, wait_for_traffic
from pvrdma_lab import wait_until


def devinfo(guest):
    text = guest.run(['ibv_devinfo', '-v']).stdout
    return dict(re.findall(r'^\s*(\w+):\s+(.*)$', text, re.MULTILINE))


@pytest.mark.both_ways
def test_default_limits(guests, provider):
    info = devinfo(*guests.get('wire0'))
    expected = {'vendor_id': '0x15ad', 'state': 'PORT_ACTIVE (4)',
                'link_layer': 'Ethernet', 'max_qp_wr': '16384',
                'max_sge': '32', 'gid_tbl_len': '64'}
    if provider == 'stock':
        expected.update(max_qp='16384', max_cq='16384', max_mr='65536',
                        max_mr_size=hex((1 << 30) - 4 * KIB))
    else:
        expected.update(max_qp='16383', max_cq='16382', max_mr='65535',
                        max_mw='32767', max_mcast_grp='8192',
                        max_mr_size=hex(128 << 30))
    assert {name: info[name] for name in expected} == expected


@pytest.mark.full
@pytest.mark.both_ways
def test_largest_region_from_malloc(guests):
    run_cases(*guests.get('wire0'), '/largest-region')


def test_guests_have_their_own_guid(guests):
    first, second = map(devinfo, guests.get('wire0', 'wire1'))
    assert first['node_guid'] != second['node_guid']


@pytest.mark.parametrize('mtu, active', [(1500, 1024), (9000, 4096)])
def test_active_mtu_follows_the_nic(guests, mtu, active):
    guest, = guests.get('wire0')
    guest.devices[0].set_mtu(mtu)
    assert devinfo(guest)['active_mtu'].startswith(f'{active} ')


@paths('fabric', 'wire')
def test_driver_reload(path):
    guest = path.client.guest
    before = devinfo(guest)
    for _ in range(3):
        guest.run('rmmod vmw_pvrdma && modprobe vmw_pvrdma')
        guest.devices[0].wait_for_port()
        path.run_tool(['ibv_rc_pingpong', '-e', '-n', 10])
    assert devinfo(guest) == before


def main_loop_wakeups(guest):
    status = pathlib.Path(f'/proc/{guest.pid}/status').read_text()
    return int(re.search(r'^voluntary_ctxt_switches:\s+(\d+)', status,
                         re.MULTILINE)[1])


@pytest.mark.both_ways
@paths('fabric', 'wire')
def test_idle_connection_costs_nothing(path):
    """The limits leave room for the idle guest kernel's own timers."""
    guest = path.client.guest

    def quiet_second():
        cpu, wakeups = guest.qemu.cpu_seconds(), main_loop_wakeups(guest)
        time.sleep(1)
        return (guest.qemu.cpu_seconds() - cpu < 0.05
                and main_loop_wakeups(guest) - wakeups < 30)

    with path.start_tool(['ibv_rc_pingpong', '-n', 10**8]) as ends:
        wait_for_traffic(guest, path.link, 64 * KIB)
        for process in ends:
            process.kill(signal.SIGSTOP)
        wait_until(quiet_second, 'QEMU to fall idle', 30)
        for process in ends:
            process.kill(signal.SIGCONT)
        wait_for_traffic(guest, path.link, 64 * KIB)
