# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-server, under Debian's own QEMU."""

import pytest

import test_cm
import test_debugging
import test_multicast
import test_nfs
import test_pingpong
import test_raw_socket
import test_vlans
from checking import check, run_cases, start_endless_check
from helpers import KIB, MIB, End, Path, full, paths, wait_for_traffic
from nvme import Disk, Target, open_disk
from pvrdma_lab import GuestGone, GuestSpec, LabError, host
from serving import served_pool

guest_pool = pytest.fixture(scope='module')(served_pool)
boot_behind_uplink = test_raw_socket.boot_behind_uplink
interfaces = test_vlans.interfaces
nfs_utils = test_nfs.nfs_utils
each_peer = paths('fabric', 'to-rxe', full('from-rxe'), full('wire'),
                  full('loopback'))

PAGES = 64
# Each page adds STEP to the exit status, so a single stale one shows.
PROGRAM = f'''
    .globl _start
_start:
    xor %edi, %edi
    .rept {PAGES}
    add $STEP, %edi
    jmp 1f
    .balign 4096
1:
    .endr
    shr $2, %edi
    mov $60, %eax
    syscall
'''


@each_peer
@pytest.mark.both_ways
@pytest.mark.parametrize('mtu, mode', [(1500, 'poll'), full(9000, 'events')])
def test_rc_pingpong(path, mtu, mode):
    test_pingpong.test_rc_pingpong(path, mtu, 'ipv4', mode)


@each_peer
@pytest.mark.both_ways
def test_rping(path):
    test_cm.rping(path, path.server.ip)


@paths('fabric', full('wire'), full('to-rxe'), full('from-rxe'))
def test_nvme(path):
    with open_disk(path) as disk, path.carries(8 * MIB):
        disk.verify('4k-1m', 32, 4 * MIB, '--bssplit=4k/40:64k/40:1m/20')


@paths('fabric', full('to-rxe'))
def test_programs_from_the_disk_are_never_stale(path, tmp_path):
    """Each lands in the pages that the last one ran from."""
    steps = [4, 8, 12]
    (tmp_path / 'files').mkdir()
    for step in steps:
        host.run(['gcc', '-nostdlib', '-static', f'-DSTEP={step}', '-o',
                  tmp_path / f'files/{step}', '-x', 'assembler-with-cpp',
                  '-fno-dollars-in-identifiers', '-'], stdin=PROGRAM)
    host.run(['mke2fs', '-q', '-b', 4096, '-d', tmp_path / 'files',
              tmp_path / 'disk', '2m'])
    path.server.guest.write('/tmp/programs', (tmp_path / 'disk').read_bytes())

    client = path.client.guest
    with Target(path.server.guest) as target:
        target.guest.run(f'dd if=/tmp/programs of={target.device} bs=1M '
                         'conv=notrunc')
        with Disk(client, target) as disk, path.carries(12 * PAGES * 4 * KIB):
            statuses = client.run(f'''
                modprobe ext4; mkdir -p /tmp/disk
                for step in {" ".join(map(str, 4 * steps))}; do
                    mount -n -t ext4 -o ro {disk.device} /tmp/disk || exit
                    /tmp/disk/$step; echo $?
                    umount -n /tmp/disk
                done''').stdout.split()
    assert statuses == [str(PAGES * step // 4) for step in 4 * steps]


def test_payload_by_the_raw_socket(boot_behind_uplink):
    test_raw_socket.test_payload_takes_the_socket_once(boot_behind_uplink,
                                                       mtu=1500)


@pytest.mark.full
def test_programs_by_the_raw_socket(boot_behind_uplink, tmp_path):
    test_programs_from_the_disk_are_never_stale(
        boot_behind_uplink(netdev=test_raw_socket.UPLINK), tmp_path)


@pytest.mark.full
@paths('fabric')
def test_files_over_nfs(nfs_utils, path):
    """Files of odd sizes make rewrites of odd sizes."""
    test_nfs.test_files_keep_their_digests(nfs_utils, path, '3')


def test_lab_does_not_try_to_migrate(guests):
    guest, = guests.get('fabric0')
    with pytest.raises(LabError, match='its device is a pvrdma-server'):
        guest.migrate()


@paths('fabric')
def test_capture(path, tmp_path):
    test_debugging.test_tshark_decodes_the_capture(path, tmp_path)


@paths('fabric')
def test_lists(path):
    with start_endless_check(path):
        states = {qp['state'] for qp in path.client.guest.get('qps')}
    assert states == {'RTS'}


@paths('fabric')
def test_killed_server_ends_the_guest_of_a_lab(guests, path):
    victim = path.client.guest
    guests.expect_death(victim)
    with start_endless_check(path) as (_, client):
        victim.qemu.servers[0].process.kill()
        with pytest.raises(GuestGone, match='pvrdma-server ended by signal 9'):
            client.wait()


@pytest.mark.full
@paths('fabric')
def test_killed_server_fails_a_polling_program(guests, path, monkeypatch):
    """Outside a lab, the guest lives on."""
    victim = path.client.guest
    with path.start_tool(['ibv_rc_pingpong', '-n', 10**9]) as (server, client):
        wait_for_traffic(victim, 'fabric')
        server.kill()
        monkeypatch.setattr(victim.qemu.process, 'send_signal', lambda _: None)
        victim.qemu.servers[0].process.kill()
        assert 'poll CQ failed' in client.wait(check=False).output
    assert 'failed to read header' in victim.qemu.messages
    monkeypatch.undo()
    victim.kill()


@pytest.mark.full
@paths('fabric', 'wire', 'to-rxe', 'from-rxe')
@pytest.mark.both_ways
def test_checked_transfers(path):
    with path.carries(MIB):
        check(path, '-n', 300)


@pytest.mark.full
@pytest.mark.both_ways
@pytest.mark.parametrize('group', ['transfer', 'error', 'event', 'datagram'])
def test_verbs_cases(guests, group):
    run_cases(*guests.get('wire0'), f'/{group}')


@pytest.mark.full
@paths('from-rxe', 'fabric')
def test_mckey(path):
    test_multicast.test_mckey(path)


@pytest.mark.full
@paths('to-rxe')
def test_vlan(path, interfaces, bridge):
    test_vlans.test_frames_carry_their_tag(path, interfaces, bridge)


@pytest.mark.full
@paths('fabric')
def test_link_down(path):
    test_debugging.test_link_down_takes_only_the_rdma_port(path)


@pytest.mark.full
def test_spinning(boot):
    guest, = boot(GuestSpec(properties={'spin': True}))
    path = Path('loopback', End(guest), End(guest))
    with path.carries(MIB):
        check(path, '-n', 300)
    run_cases(guest, '/event')


@pytest.mark.full
def test_two_cpus_high_memory_and_a_reset(guests):
    guest, = guests.boot(GuestSpec(memory=6144, cpus=2))
    path = Path('wire', End(*guests.get('wire0')), End(guest))
    with start_endless_check(path):
        wait_for_traffic(guest, 'netdev')
        guest.reboot()
    with open_disk(path) as disk:
        disk.verify(64 * KIB, 8, 4 * MIB)
    check(path, '-n', 100)
