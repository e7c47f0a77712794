# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests with two vCPUs under KVM, which runs inside an emulated guest.

Times mean nothing here, but counts of locks and exits carry over to hardware.
`pytest -s` shows them.
"""

import collections
import contextlib
import re

import pytest

import nvme
from checking import checked_load
from helpers import (BIN, KIB, MIB, ROOT, End, Path, counter_changes, full,
                     wait_for_traffic)
from nesting import BOOT_TIMEOUT, launch_inside
from pvrdma_lab import Cluster, GuestSpec, Share, Switch, wait_until
from pvrdma_lab.host import SYSTEM_PATH
from pvrdma_lab.rdma import join_fabric

MESSAGES = 1000
SLOW = 300
TRACED = ('qemu_mutex_locked', 'kvm_run_exit', 'kvm_vm_ioctl')
KVM_EXIT_MMIO = 6
KVM_SIGNAL_MSI = '0x4020aea5'

PerMessage = collections.namedtuple(
    'PerMessage', 'traps exits user_exits doorbell_bql all_bql msis_by_qemu')


@pytest.fixture(scope='module')
def site():
    with Cluster(Switch()) as cluster:
        host, = cluster.boot(GuestSpec(
            'rxe', name='host', memory=4096, cpus=3,
            shares=[Share(ROOT), Share(cluster.folder, True)]))
        yield cluster, host


@pytest.fixture(scope='module', params=['iothread', full('main-loop')])
def pair(request, site):
    cluster, host = site
    properties = {'fabric': f'/tmp/fabric-{request.param}'}
    if request.param == 'iothread':
        properties['iothread'] = 'io0'
    with contextlib.ExitStack() as stack:
        guests = []
        for number in 0, 1:
            name = f'{request.param}{number}'
            guests += [launch_inside(cluster, host, GuestSpec(
                name=name, cpus=2, memory=1024, properties=properties,
                programs=['ibv_rc_pingpong', 'rdma-check', *nvme.PROGRAMS],
                modules=nvme.MODULES, search_path=f'{BIN}:{SYSTEM_PATH}',
                qemu_args=['-object', 'iothread,id=io0',
                           '-D', f'/tmp/{name}.log']), 100 + number,
                netdev=f'dgram,local.type=unix,local.path=/tmp/{name}.wire,'
                       'remote.type=unix,remote.path='
                       f'/tmp/{request.param}{1 - number}.wire')]
            stack.callback(guests[-1].kill)
        for guest in guests:
            guest.wait_ready(BOOT_TIMEOUT)
            assert guest.qmp('query-kvm')['enabled']
        join_fabric(*guests)
        yield Path('fabric', *map(End, guests))


@pytest.fixture(autouse=True)
def pair_has_the_provider(pair, provider):
    for end in pair.server, pair.client:
        end.guest.set_stock(provider == 'stock')


def has_iothread(guest):
    return 'iothread' in guest.spec.properties


def doorbells_need_bql(guest):
    version = guest.qmp('query-version')['qemu']
    return (version['major'], version['minor']) < (10, 2)


def all_exits(guest):
    return sum(stat['value']
               for vcpu in guest.qmp('query-stats', target='vcpu')
               for stat in vcpu['stats'] if stat['name'] == 'exits')


def measure(host, guest, what, work):
    """Count in *guest*'s QEMU while *work* moves MESSAGES messages."""
    def trace(on):
        for event in TRACED:
            guest.qmp('trace-event-set-state', name=event, enable=on)

    log = f'/tmp/{guest.name}.log'
    start = host.run(['stat', '-c', '%s', log]).stdout.strip()
    before, exits = guest.counters(), all_exits(guest)
    trace(True)
    work()
    trace(False)
    exits = all_exits(guest) - exits
    traps = counter_changes(guest, before).get('doorbell-traps', 0)
    lines = host.run(f"tail -c +{start} {log} | awk '{{ n[$0]++ }} "
                     "END { for (l in n) print n[l], l }'",
                     timeout=SLOW).stdout

    def total(pattern):
        return sum(map(int, re.findall(rf'(?m)^(\d+) .*{pattern}', lines)))

    bql = re.search(r'mutex (\w+) \(\S*util/main-loop\.c', lines)[1]
    counts = PerMessage(*(round(count / MESSAGES, 2) for count in (
        traps, exits, total(f'kvm_run_exit .* reason {KVM_EXIT_MMIO}$'),
        total(rf'mutex {bql} \(\S*(?:physmem\.c|hw/rdma/)'),
        total(f'mutex {bql} '), total(f'kvm_vm_ioctl type {KVM_SIGNAL_MSI}'))))
    print(f'\n{guest.name}, {what}: {counts}')
    return counts


def check_locks(guest, counts):
    if doorbells_need_bql(guest):
        assert counts.doorbell_bql >= counts.user_exits
    else:
        assert counts.doorbell_bql < 0.5
    # Commands are answered by that way, and completions by the irqfd.
    assert counts.msis_by_qemu < 0.5


def test_checked_traffic_outlasts_the_machine_changing(pair, provider):
    """Moving the interrupt masks its vector, and so rebinds the irqfd."""
    guest = pair.client.guest
    assert guest.provider_in_use() == provider
    with checked_load(pair, '--size', '1:64K', both=('--ack-timeout', 20)):
        for cpu in 0, 1, 0:
            wait_for_traffic(guest, 'fabric')
            guest.run('for irq in /sys/bus/pci/devices/*:10.1/msi_irqs/*; do '
                      f'echo {cpu} >/proc/irq/${{irq##*/}}/smp_affinity_list; '
                      'done')
            guest.qmp('stop')
            guest.qmp('cont')


@pytest.mark.full
@pytest.mark.stock
@pytest.mark.parametrize('events', [False, True], ids=['polling', 'events'])
def test_program(site, pair, events):
    guest = pair.client.guest
    counts = measure(site[1], guest, 'events' if events else 'polling',
                     lambda: pair.run_tool(
                         ['ibv_rc_pingpong', '-c', '-s', 64, '-n', MESSAGES,
                          *['-e'] * events], timeout=SLOW))
    check_locks(guest, counts)
    assert counts.msis_by_qemu > 0 and counts.traps > 2
    if not has_iothread(guest):
        assert counts.user_exits >= counts.traps
    elif not events:
        # Only the send, whose inline data is copied before the post returns.
        assert 1 <= counts.user_exits < 1.5


@pytest.mark.full
def test_kernel(site, pair):
    guest = pair.client.guest
    with nvme.Target(pair.server.guest) as target, \
            nvme.Disk(guest, target, '--keep-alive-tmo', SLOW) as disk:
        counts = measure(site[1], guest, 'NVMe-oF', lambda: disk.verify(
            4 * KIB, 1, MESSAGES // 2 * 4 * KIB))
        disk.verify(128 * KIB, 16, 8 * MIB, '--numjobs=2',
                    '--offset_increment=8m')
    assert counts.traps >= 2
    assert (counts.user_exits < 0.5) == has_iothread(guest)
    check_locks(guest, counts)


@pytest.mark.full
def test_reset_while_both_vcpus_poll(pair):
    server, client = pair.server.guest, pair.client.guest
    with contextlib.ExitStack() as stack:
        for port in 18600, 18601:
            command = ['ibv_rc_pingpong', '-p', port, '-n', 10**8, '-g']
            stack.enter_context(server.serve(
                [*command, server.gid_index()], port=port))
            client.spawn([*command, client.gid_index(), server.ip])
        wait_until(lambda: sum(qp['state'] == 'RTS' and not qp['kernel']
                               for qp in client.get('qps')) == 2, 'two QPs')
        wait_for_traffic(client, 'fabric')
        client.reboot()
    pair.run_tool(['ibv_rc_pingpong', '-c', '-e', '-n', 100], timeout=SLOW)
