# SPDX-License-Identifier: GPL-2.0-or-later
"""Hot plug, resets and changes to the NIC, each under load."""

import contextlib
import pathlib
import re

import pytest

from checking import check, checked_load, start_endless_check
from helpers import MIB, End, Path, full, paths, wait_for_traffic
from pvrdma_lab import GuestSpec, wait_until

ROOT_PORT = 'pcie-root-port,id=root0,chassis=1,mem-reserve=16M'


@contextlib.contextmanager
def doomed_load(path):
    """The client sends into the block's fault, and must then get an error."""
    with start_endless_check(path, both=['--timeout', 20]) as (server, client):
        wait_for_traffic(path.server.guest, path.link)
        yield server
        result = client.wait(check=False)
        assert re.search('error completion|no completion|peer left',
                         result.output), result.output


def check_works(path):
    with path.carries(MIB):
        check(path, '--iterations', 100, '--size', '64K')


def plug(guest):
    """Function 0 comes last, and makes the guest look at the slot."""
    guest.qmp('device_add', driver='pvrdma', id='rdma0', bus='root0',
              addr='0.1')
    guest.qmp('device_add', driver='vmxnet3', id='nic1', bus='root0',
              addr='0.0', multifunction=True, netdev='net1', mac=guest.mac,
              romfile='')


def hot_add(guest):
    plug(guest)
    wait_until(lambda: guest.try_read(f'{guest.devices[0].port_path}/state'),
               'the driver to bind')
    guest.run(['ip', '-batch', '-'], stdin=f'''link set {guest.nic} up
        address add {guest.ip}/24 dev {guest.nic}
        address add {guest.ip6}/64 dev {guest.nic} nodad\n''')
    guest.devices[0].wait_for_port()


@pytest.fixture
def port(bridge):
    plugged = bridge.plug()
    yield plugged
    bridge.unplug(plugged)


def test_hot_add_and_remove(guests, port):
    peer, = guests.get('wire0')
    guest, = guests.boot(GuestSpec(
        'rxe', netdev='hubport,hubid=0', modules=['vmxnet3', 'vmw_pvrdma'],
        qemu_args=['-device', ROOT_PORT, '-netdev', f'{port.netdev},id=net1']))
    guest.run('rdma link delete rxe0 && ip link set eth0 down && '
              'ip address flush dev eth0')
    guest.nic = guest.devices[0].nic = 'eth1'
    guest.device = guest.devices[0].name = 'vmw_pvrdma0'
    path = Path('wire', End(guest), End(peer))

    for _ in range(2):
        hot_add(guest)
        check_works(path)
        with doomed_load(path) as server:
            guest.qmp('device_del', id='nic1')
            # The driver keeps the device until its last user has gone.
            server.stop()
            gone = {guest.qmp.wait_event('DEVICE_DELETED')['data']['device']
                    for _ in range(2)}
        assert gone == {'nic1', 'rdma0'}


RING_FOREVER = '''
import mmap, sys
with open(sys.argv[1] + '/enable', 'w') as enable:
    enable.write('1')
# The mapping of sysfs would end with the device.
bar = int(open(sys.argv[1] + '/resource').readlines()[2].split()[0], 16)
with open('/dev/mem', 'r+b') as memory:
    doorbells = memoryview(mmap.mmap(memory.fileno(), 4096, offset=bar))
print('ringing', flush=True)
words = doorbells.cast('I')
while True:
    words[0] = words[1] = 1
'''


@pytest.mark.full
def test_unplug_while_another_cpu_rings(guests, port):
    guest, = guests.boot(GuestSpec(
        'rxe', cpus=2, netdev='hubport,hubid=0',
        qemu_args=['-device', ROOT_PORT, '-netdev', f'{port.netdev},id=net1']))
    function = '/sys/bus/pci/devices/0000:01:00.1'
    plug(guest)
    wait_until(lambda: guest.try_read(f'{function}/power/control'),
               'the guest to find the device')
    with guest.spawn(['/usr/bin/python3', '-c', RING_FOREVER,
                      function]) as ringer:
        ringer.wait_for('ringing')
        guest.qmp('device_del', id='nic1')
        for _ in range(2):
            guest.qmp.wait_event('DEVICE_DELETED')
        guest.run(['true'])
        assert ringer.running


def reset(guest):
    guest.reboot()


def reboot_from_within(guest):
    guest.qmp('set-action', reboot='reset')
    guest.spawn('echo b >/proc/sysrq-trigger')
    guest.wait_ready()
    guest.qmp('set-action', reboot='shutdown')


@pytest.mark.parametrize('path, restart', [
    ('fabric', reset), full('from-rxe', reset),
    full('wire', reboot_from_within)], indirect=['path'])
def test_restart(path, restart):
    with doomed_load(path):
        restart(path.server.guest)
    assert [qp['type'] for qp in path.server.guest.get('qps')] == ['GSI']
    check_works(path)


@pytest.mark.full
@paths('fabric', 'from-rxe')
def test_driver_unload(path):
    guest = path.server.guest
    with doomed_load(path) as server:
        server.stop()
        guest.run(['rmmod', 'vmw_pvrdma'])
        assert guest.get('qps') == []
    guest.run(['modprobe', 'vmw_pvrdma'])
    guest.devices[0].wait_for_port()
    check_works(path)


@paths('fabric', full('wire'), full('to-rxe'))
def test_transfers_outlast_a_link_flap(path):
    guest = path.client.guest
    with checked_load(path, both=['--ack-timeout', 19]):
        for _ in range(3):
            guest.qmp('set_link', name='net0', up=False)
            try:
                wait_until(lambda: not guest.devices[0].port_active(),
                           'the port to fall')
            finally:
                guest.qmp('set_link', name='net0', up=True)
            guest.devices[0].wait_for_port()
            wait_for_traffic(guest, path.link)


@paths('fabric', full('to-rxe'))
def test_transfers_outlast_mtu_changes(path):
    with checked_load(path):
        for mtu in 9000, 1500, 4200:
            path.client.guest.devices[0].set_mtu(mtu)
            wait_for_traffic(path.client.guest, path.link)


@pytest.mark.full
@pytest.mark.parametrize('name, peer', [('fabric', 'fabric0'),
                                        ('from-rxe', 'rxe')])
def test_mac_change(guests, name, peer):
    """Peers keep the old MAC in their QPs, so only new connections work."""
    peer, = guests.get(peer)
    guest, = guests.boot(GuestSpec(fabric=True))
    path = Path(name, End(guest), End(peer))
    with doomed_load(path):
        guest.run(f'ip link set {guest.nic} address 52:54:00:77:77:77')
    peer.run('ip neighbour flush all')
    check_works(path)


@pytest.mark.full
def test_memory_above_4_gib(guests):
    """Linux takes pages from its highest zone first."""
    def high_pages():
        return int(re.search(r'pgalloc_normal (\d+)',
                             guest.read('/proc/vmstat'))[1])

    peer, = guests.get('rxe')
    guest, = guests.boot(GuestSpec(memory=4096))
    before = high_pages()
    check(Path('to-rxe', End(peer), End(guest)), '--size', '1M', '-n', 20)
    assert (high_pages() - before) * 4096 > 16 * MIB


@pytest.fixture
def huge_pages():
    """Let the host make 1 GiB of huge pages on demand, and count them."""
    pool = pathlib.Path('/sys/kernel/mm/hugepages/hugepages-2048kB')
    limit = pool / 'nr_overcommit_hugepages'
    before = limit.read_text()
    limit.write_text(str(int(before) + 512))
    yield lambda: (int((pool / 'nr_hugepages').read_text())
                   - int((pool / 'free_hugepages').read_text()))
    limit.write_text(before)


@pytest.mark.full
def test_huge_pages(huge_pages, guests):
    peer, = guests.get('rxe')
    before = huge_pages()
    guest, = guests.boot(GuestSpec(qemu_args=[
        '-object', 'memory-backend-memfd,id=ram,size=1G,hugetlb=on',
        '-machine', 'memory-backend=ram']))
    check(Path('to-rxe', End(peer), End(guest)), '--size', '1M', '-n', 20)
    assert (huge_pages() - before) * 2 * MIB > 64 * MIB
