# SPDX-License-Identifier: GPL-2.0-or-later
"""ibdev= on Linux's rxe, and rdmacm-mux."""

import contextlib
import ipaddress
import re
import signal
import struct

import pytest

from checking import LISTENING, passed, run_cases
from helpers import KIB, MIB, counter_changes
from hosting import (ADD_ON, MEMORY, MUX_SOCKET, SHARED_RAM, SUBNET,
                     UNPRIVILEGED, Site)
from pvrdma_lab import Cluster, LabError, Switch, wait_until
from stepping import RETRY_EXCEEDED, Stepper
from test_pyverbs import run_suite

soak = pytest.mark.soak

SLOW = 300


@pytest.fixture(scope='module')
def shared_site():
    with Cluster(Switch()) as cluster, contextlib.ExitStack() as stack:
        yield Site(cluster, stack)


@pytest.fixture
def site(shared_site):
    yield shared_site
    print(shared_site.mux.output)
    for guest in shared_site.inner:
        print(guest.name, guest.qemu.messages[-2000:])
        for process in guest.processes:
            process.stop()


def converse(server, server_command, client, client_command, **ready):
    with server.serve(server_command, timeout=SLOW, **ready) as listener:
        result = client.run(client_command, timeout=SLOW)
        return listener.wait(SLOW), result


def pingpong(program, server, client, *options, client_options=(), ipv6=False):
    def command(guest):
        index = guest.gid_index(guest.ip6 if ipv6 else guest.ip)
        return [program, '-c', '-e', '-n', 100, '-d', guest.device,
                '-g', index, *options]

    for result in converse(server, command(server), client,
                           [*command(client), *client_options, server.ip]):
        assert '100 iters in' in result.stdout
        assert 'invalid data' not in result.output


def rping(server, client, address=None):
    common = ['-a', address or server.ip, '-C', 10, '-S', 3000, '-V', '-v']
    _, result = converse(server, ['rping', '-s', *common],
                         client, ['rping', '-c', *common], port=7174)
    assert result.stdout.count('ping data: rdma-ping-') == 10


def rdma_check(server, client, address, *options, server_options=()):
    results = converse(
        server, ['rdma-check', '-t', SLOW, *server_options], client,
        ['rdma-check', '-t', SLOW, '--seed', 1, '-n', 300, *options, address],
        output=LISTENING)
    assert passed(results[0]) == passed(results[1])
    assert passed(results[0]).transfers == 300


def await_message(guest, text):
    wait_until(lambda: text in guest.qemu.messages, f'"{text}"', 60)


def test_pingpong_and_rping_across_a_mux_restart(site: Site) -> None:
    guest = site.auto
    pingpong('ibv_rc_pingpong', site.peer, guest)
    rping(site.peer, guest)
    site.mux.stop()
    site.start_mux()
    rping(guest, site.peer)
    counters = guest.counters()
    assert counters['tx-host-messages'] >= 100
    assert counters['tx-mux-mads'] and counters['rx-mux-mads']


def test_stock_provider(site):
    site.auto.set_stock(True)
    try:
        assert site.auto.provider_in_use() == 'stock'
        pingpong('ibv_rc_pingpong', site.peer, site.auto)
    finally:
        site.auto.set_stock(False)


def test_unreliable_connection(site):
    pingpong('ibv_uc_pingpong', site.peer, site.auto)


def test_guest_serves_through_windows(site):
    rdma_check(site.auto, site.peer, site.auto.ip, '-s', '0:4K', '-w', 1,
               server_options=['--extended', '--resize-cq',
                               '--iova', '0x7700000000'])


def test_guest_inlines_invalidates_and_writes_atomically(site):
    rdma_check(site.peer, site.auto, site.peer.ip, '-s', '0:1K', '-I', 512,
               '-w', 2, '-o', 'send,send-inv,write,read,atomic-write')


@pytest.mark.parametrize('case', [
    'like-rxe/posting/inline', 'like-rxe/region/io-address',
    'like-rxe/region/overlapping-io-address', 'like-rxe/resize/cq',
    'like-rxe/resize/srq', 'like-rxe/window/holds-pd',
    'ours/posting/inline-limit', 'ours/posting/read-on-uc',
    'ours/posting/timestamps', 'ours/rereg/access-and-pd',
    'ours/rereg/refused', 'transfer/most-sges', 'transfer/zero-length'])
@soak
def test_cases_with_our_provider(site, case):
    run_cases(site.auto, f'/{case}', timeout=SLOW)


@soak
def test_rxe_gives_no_windows_of_type_2(site):
    report = site.auto.run(['ibv_devinfo', '-v']).stdout.split()
    assert {'MEM_WINDOW', 'SRQ_RESIZE'} <= set(report)
    assert 'MEM_WINDOW_TYPE_2B' not in report


@soak
def test_datagrams_to_a_global_ipv6_address(site):
    site.host.gid_index(site.auto.ip6)
    pingpong('ibv_ud_pingpong', site.peer, site.auto, '-s', 512, ipv6=True)


@pytest.mark.parametrize('program', ['ibv_rc_pingpong', 'ibv_ud_pingpong',
                                     'ibv_srq_pingpong'])
@soak
def test_pingpong_with_host_program(site, program):
    before = site.old.counters()
    pingpong(program, site.host, site.old, '-s', KIB // 2)
    moved = counter_changes(site.old, before)
    assert moved['tx-host-bytes'] >= 100 * KIB // 2
    assert moved['rx-host-messages'] >= 100
    assert moved['tx-netdev-packets'] == 0


@soak
def test_guest_writes_reads_and_swaps_host_memory(site):
    rdma_check(site.host, site.old, site.host.ip, '--tcp',
               server_options=['--tcp'])


@soak
def test_host_writes_reads_and_swaps_guest_memory(site):
    guest = site.old
    guest.qmp('human-monitor-command', command_line=(
        f'hostfwd_add tcp:127.0.0.1:18600-{guest.ip}:18600'))
    rdma_check(guest, site.host, '127.0.0.1', '-p', 18600,
               '-g', site.host.gid_index(),
               server_options=['-p', 18600, '--tcp'])


@pytest.mark.parametrize('case', ['inline', 'most-sges', 'zero-length',
                                  'reuse-after-reset'])
@soak
def test_transfer_cases(site, case):
    run_cases(site.old, f'/transfer/{case}', timeout=SLOW)


@pytest.mark.parametrize('server, client', [
    ('old', 'auto'), ('auto', 'old'), ('peer', 'old')])
@soak
def test_rping_through_mux(site, server, client):
    ends = [getattr(site, server), getattr(site, client)]
    before = {end: end.counters() for end in ends if end is not site.peer}
    rping(*ends)
    for end, counters in before.items():
        moved = counter_changes(end, counters)
        assert moved['tx-mux-mads'] and moved['rx-mux-mads']


@soak
def test_rping_over_ipv6(site):
    rping(site.old, site.peer, site.old.ip6)


@soak
def test_rping_within_a_guest_needs_no_mux(site):
    before = site.old.counters()
    rping(site.old, site.old)
    assert counter_changes(site.old, before)['tx-mux-mads'] == 0


@soak
def test_datagram_service_lookup(site):
    for result in converse(site.peer, ['udaddy'],
                           site.old, ['udaddy', '-s', site.peer.ip]):
        assert 'data transfers complete' in result.stdout


@soak
def test_other_machine_checks_large_regions(site):
    rdma_check(site.auto, site.peer, site.auto.ip, '-s', '0:1M')


def mckey(guest, *options):
    return ['mckey', '-m', '239.77.0.1', '-b', guest.ip, '-C', 8, *options]


@pytest.mark.parametrize('name', ['old', 'auto'])
@soak
def test_guest_receives_multicast(site, name):
    guest = getattr(site, name)
    env = {'LD_PRELOAD': str(ADD_ON)} if guest.spec.stock else {}
    with guest.spawn(mckey(guest), env=env) as member:
        wait_until(lambda: guest.get('groups') or not member.running,
                   'the join', SLOW)
        # mckey exits at once, and rxe loses the sends that are still queued.
        site.peer.run(mckey(site.peer, '-s', '-o', '-C', 2000), timeout=SLOW)
        assert 'return status 0' in member.wait(60).output
    wait_until(lambda: '239.77.0.1' not in site.host.run('ip maddress').stdout,
               'the host to leave the group')


@soak
def test_guest_sends_multicast(site):
    with site.peer.serve(['stdbuf', '-oL', *mckey(site.peer)],
                         output='receiving data') as member:
        site.old.run(mckey(site.old, '-s', '-o', '-C', 200), timeout=SLOW)
        assert 'return status 0' in member.wait(60).output


@soak
def test_mux_restart(site):
    guest = site.old
    with site.peer.serve(['rdma-check'], output=LISTENING) as server, \
            guest.spawn(['rdma-check', '-n', 0, site.peer.ip]) as client:
        wait_until(lambda: guest.counters()['tx-host-messages'], 'traffic')
        server.wait_for('^connected', SLOW)
        site.mux.stop()
        site.start_mux()
        client.kill(signal.SIGINT)
        assert passed(client.wait(SLOW)) == passed(server.wait(SLOW))
    rping(guest, site.peer)


@soak
def test_mux_says_what_to_unload(site):
    site.mux.kill(signal.SIGTERM)
    site.mux.wait()
    try:
        site.host.run(f'test ! -e {MUX_SOCKET} && modprobe rdma_ucm')
        result = site.host.run('rdmacm-mux -d rxe0', check=False)
        assert result.status == 1
        site.host.run(result.stderr.rpartition(': ')[2])
    finally:
        site.start_mux()


def mux_message(kind, local, remote='0.0.0.0', mad=b''):
    return struct.pack('>4sBB6x16s16s256s', b'MUX\x01', kind, 64, *(
        ipaddress.ip_address(f'::ffff:{address}').packed
        for address in (local, remote)), mad)


@soak
def test_absent_peer_does_not_stall_other_clients(site):
    """The host's kernel waits a second for ARP in each of these sends."""
    guest, claim, mad = site.old, 1, 3
    flood = mux_message(claim, site.host.ip) + 500 * mux_message(
        mad, site.host.ip, '10.77.0.200', bytes([1, 7, 2, 3]))
    with site.host.spawn(['python3', '-S', '-c', (
            'import socket, sys; s = socket.socket(socket.AF_UNIX); '
            f's.connect("{MUX_SOCKET}"); '
            f's.sendall(sys.stdin.buffer.read({len(flood)})); input()')
    ]) as client:
        client.write(flood)
        site.mux.wait_for('cannot send to 10.77.0.200', SLOW)
        rping(site.peer, guest)


@soak
def test_guest_runs_while_the_host_seeks_an_absent_peer(site: Site) -> None:
    """Only a send that is posted within that second gets this status."""
    end = Stepper(site.auto, 1)
    end.answer()
    end.ask('connect ::ffff:10.77.0.201 0 0 17\nsend 1')
    assert [end.answer(), end.answer()] == ['ok', RETRY_EXCEEDED]
    await_message(site.auto, 'cannot reach the peer of a QP')


@soak
def test_missing_gid_names_the_command(site):
    guest, address = site.old, '10.77.0.150'
    command = f'ip address add {address}/32 dev eth0'
    guest.run(command)
    options = ['-g', guest.gid_index(address)]
    with pytest.raises(LabError):
        pingpong('ibv_rc_pingpong', guest, guest, *options)
    await_message(guest, f'run: {command}')

    site.host.run(command)
    site.host.gid_index(address)
    pingpong('ibv_rc_pingpong', site.peer, guest, client_options=options)


@soak
def test_guest_cannot_send_from_the_hosts_address(site):
    guest, address = site.old, site.host.ip
    guest.run(f'ip address add {address}/32 dev eth0')
    try:
        with pytest.raises(LabError):
            pingpong('ibv_rc_pingpong', guest, guest,
                     '-g', guest.gid_index(address))
    finally:
        guest.run(f'ip address delete {address}/32 dev eth0')
    await_message(guest, f'may not send from {address};')


@soak
def test_addresses_follow_the_guest_within_the_subnet(site):
    inside, outside, hosts_own = '10.77.0.110', '10.77.0.112', '10.77.0.111'
    site.host.run(f'ip address add {hosts_own}/32 dev eth0')
    for verb, expected in ('add', True), ('delete', False):
        for address in (outside, hosts_own, inside):
            site.auto.run(f'ip address {verb} {address}/32 dev eth0')
        wait_until(lambda: site.host_has(inside) == expected, f'the {verb}')
        assert site.host_has(hosts_own) and not site.host_has(outside)


@soak
def test_addresses_end_with_qemu(site):
    guest = site.boot_on_rxe('brief', 102, {'gid-subnet': SUBNET})
    assert site.host_has(guest.ip)
    guest.kill()
    assert not site.host_has(guest.ip)


@soak
def test_driver_reload_starts_afresh(site):
    guest = site.auto
    guest.run('rmmod vmw_pvrdma', timeout=SLOW)
    assert not site.host_has(guest.ip)
    guest.run('modprobe vmw_pvrdma', timeout=SLOW)
    guest.devices[0].wait_for_port()
    site.host.gid_index(guest.ip)
    rping(guest, site.peer)


@soak
def test_addresses_outlast_a_pause_but_not_sigkill(site):
    guest = site.auto
    lives = []

    def renewed():
        shown = site.host.run(f'ip address show to {guest.ip}').stdout
        lives.append(int(re.search(r'valid_lft (\d+)sec', shown)[1]))
        return lives[-1] > min(lives)

    del site.auto
    guest.qmp('stop')
    wait_until(renewed, 'a renewal', SLOW)
    site.host.run('kill -KILL $(cat /tmp/auto.pid)')
    wait_until(lambda: not site.host_has(guest.ip), 'the expiry', SLOW)


@soak
def test_low_memlock_limit_is_explained(site):
    guest = site.old
    limit = 'prlimit --pid $(cat /tmp/old.pid) --memlock='
    site.host.run(f'{limit}{64 * KIB}:')
    try:
        assert guest.run(['ibv_rc_pingpong', '-s', MIB], check=False).status
    finally:
        site.host.run(f'{limit}unlimited:')
    await_message(guest, 'may lock only 64 KiB')


@soak
def test_limits_are_the_lower_of_both(site):
    def limits(guest):
        lines = guest.run(['ibv_devinfo', '-v']).stdout.splitlines()
        return {name.strip(): value.strip() for name, _, value in
                (line.partition(':') for line in lines)}

    ours, hosts = limits(site.old), limits(site.host)
    assert int(ours['max_qp']) <= 1024 + 1
    assert 0 < int(ours['max_sge']) <= int(hosts['max_srq_sge'])
    assert 0 < 2 * int(ours['max_qp_wr']) <= int(hosts['max_cqe'])
    assert 'MEM_MGT_EXTENSIONS' not in ours


@soak
def test_port_follows_the_hosts_carrier(site):
    guest = site.old
    site.host.qmp('set_link', name='nic0', up=False)
    try:
        wait_until(lambda: not guest.devices[0].port_active(),
                   'the port to go down')
    finally:
        site.host.qmp('set_link', name='nic0', up=True)
    guest.devices[0].wait_for_port()
    site.host.devices[0].wait_for_port()
    rping(guest, site.peer)


@soak
def test_nothing_passes_while_the_guests_link_is_down(site):
    guest = site.old
    with guest.serve(['rdma-check'], output=LISTENING, timeout=SLOW), \
            site.peer.spawn(['rdma-check', '-n', 0, guest.ip]) as client:
        wait_until(lambda: 'RTS' in site.host.run(
            'rdma resource show qp type RC').stdout, 'the connection', SLOW)
        guest.qmp('set_link', name='nic0', up=False)
        try:
            assert 'RTS' not in site.host.run(
                'rdma resource show qp type RC').stdout
            assert client.wait(SLOW, check=False).status
        finally:
            guest.qmp('set_link', name='nic0', up=True)
    guest.devices[0].wait_for_port()
    rping(guest, site.peer)


@soak
def test_migration_is_refused(site):
    with pytest.raises(LabError, match='ibdev='):
        site.old.qmp('migrate', uri='file:/tmp/state')
    assert site.old.qmp('query-status')['running']


@pytest.mark.parametrize('properties, ram, message', [
    ('ibdev=rxe9', SHARED_RAM, "no RDMA device 'rxe9'; it has rxe0"),
    ('ibdev=rxe0,ibport=2', SHARED_RAM, 'has no port 2'),
    ('ibdev=rxe0,netdev=eth9', SHARED_RAM, "no interface 'eth9'"),
    (f'ibdev=rxe0,gid-subnet={SUBNET}', [], 'share=on'),
    ('ibdev=rxe0,fabric=/tmp', SHARED_RAM, 'fabric='),
    ('ibdev=rxe0,gid-subnet=10.77.0.97/28', SHARED_RAM, 'not a subnet'),
    ('ibdev=rxe0', SHARED_RAM, 'add them as in gid-subnet='),
    (f'gid-subnet={SUBNET}', SHARED_RAM, 'needs ibdev='),
])
@soak
def test_bad_setup_is_explained(site, properties, ram, message):
    result = site.host.run([
        *UNPRIVILEGED, site.qemu, '-nodefaults', '-display', 'none', '-S',
        '-m', MEMORY, *ram, '-netdev', 'user,id=net0', '-device',
        'vmxnet3,netdev=net0,romfile=,addr=10.0,multifunction=on',
        '-device', f'pvrdma,addr=10.1,{properties}'], check=False)
    assert result.status == 1
    assert message in result.stderr


@soak
def test_rdma_cores_suite(site):
    guest = site.boot_on_rxe('suite', 104, {'gid-subnet': SUBNET},
                             programs=None)
    try:
        good, bad = run_suite(guest, 12)
    finally:
        guest.kill()
    assert len(good) >= 90
    assert bad <= {
        # It counts on the rkey, and rxe's provider cannot keep that.
        'test_mr.MRTest.test_mr_rereg_access',
        # A receive leaves the guest's queue at once.
        'test_qpex.QpExTestCase.test_full_rq_bad_flow'}


@soak
def test_without_ibdev_a_guest_reaches_rxe_on_its_bridge(site):
    host = site.host
    host.run('ip link add br0 up type bridge && '
             'ip tuntap add tap0 mode tap && '
             'ip link set tap0 master br0 up && '
             'ip address add 10.78.0.1/24 dev br0 && '
             'rdma link add rxe1 type rxe netdev br0')
    guest = site.boot('bridged', 120, {},
                      netdev='tap,ifname=tap0,script=no,downscript=no')
    try:
        guest.run('ip address add 10.78.0.2/24 dev eth0')
        guest.gid_index('10.78.0.2')
        options = ['--tcp']
        rdma_check(host, guest, '10.78.0.1', *options, server_options=options)
        rdma_check(guest, host, '10.78.0.2', *options, server_options=options)
        counters = guest.counters()
        assert counters['tx-netdev-bytes'] > MIB
        assert counters['rx-netdev-bytes'] > MIB
    finally:
        guest.kill()
        host.run('rdma link delete rxe1 && ip link delete br0')
