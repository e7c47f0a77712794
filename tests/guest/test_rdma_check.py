# SPDX-License-Identifier: GPL-2.0-or-later
"""Every byte arrives, on each path; and rdma-check notices when not."""

import re
import subprocess

import pytest

from checking import (FROM_RXE_UNDER_LOSS, LISTENING, build_rdma_check, check,
                      passed, roce_rules, start_endless_check)
from helpers import BIN, ROOT, counter_changes, full, paths
from pvrdma_lab import host
from test_release import FORMAT_1


@pytest.mark.both_ways
def test_mixed_transfers(path):
    with path.carries(1_000_000):
        assert check(path, '-n', 200).transfers == 200


def test_many_sges_over_tcp_and_small_packets(path):
    totals = check(path, '-n', 100, '--sges', 32, '--size', '0:8K',
                   both=['--mtu', 256])
    assert totals.transfers == 100


@pytest.mark.full
def test_large_transfers_in_large_packets(path):
    path.set_mtu(9000)
    with path.carries(10_000_000):
        check(path, '-n', 24, '--size', '512K:2M', '--depth', 4,
              '--ops', 'send,write-imm,read')


@paths('fabric', 'wire')
def test_deep_queue_with_polling(path):
    totals = check(path, '-n', 1500, '--depth', 1024, '--size', '0:2K',
                   both=['--poll'])
    assert totals.transfers == 1500


@paths('wire', 'to-rxe', 'from-rxe')
@pytest.mark.parametrize('percent', [full(1), 5])
def test_transfers_survive_loss(path, bridge, percent):
    ours = (path.server if path.name == 'from-rxe' else path.client).guest
    before = ours.counters()
    rule = f'numgen random mod 100 < {percent} counter drop'
    operations = FROM_RXE_UNDER_LOSS if path.name == 'from-rxe' else ()
    # After an empty request, rxe repeats a READ without finding its region.
    sizes = '1:16K' if path.name == 'to-rxe' else '0:16K'
    with roce_rules(bridge, rule) as counts:
        check(path, '-n', 1000 // percent, '--size', sizes, *operations,
              both=['--tcp', '--ack-timeout', 16])
        dropped, = counts()
    assert dropped > 5
    if path.name != 'from-rxe':
        assert counter_changes(ours, before)['retransmits'] > 0


@pytest.mark.full
@paths('from-rxe')
def test_ack_of_a_repeated_write_does_not_complete_a_read(path, bridge):
    """rxe takes an ACK with a READ's PSN for that READ's response."""
    with roce_rules(bridge, 'numgen random mod 100 < 10 drop'):
        check(path, '-n', 2000, '--ops', 'write,read', '--size', '1:512',
              '--depth', 2, both=['--tcp', '--ack-timeout', 12])


@paths('wire', 'to-rxe')
def test_atomics_are_not_repeated_after_a_lost_reply(path, bridge):
    atomic_acknowledge = 0x12
    rule = (f'@th,64,8 {atomic_acknowledge} numgen inc mod 7 == 0 '
            'counter drop')
    with roce_rules(bridge, rule) as counts:
        check(path, '-n', 40, '--ops', 'fetch-add,cmp-swap', '--depth', 4,
              both=['--ack-timeout', 16])
        assert counts()[0] >= 5


def run_with_fault(path, fault, *options, both=()):
    """Return the result of each end, both of which must fail."""
    with path.server.guest.serve(['rdma-check', *both],
                                 output=LISTENING) as server:
        results = {
            'client': path.client.guest.run(
                ['rdma-check', '-S', 1, '-s', 3000, *both, *options,
                 path.server.ip], check=False,
                env={'LD_PRELOAD': f'{BIN}/faulty-verbs.so', 'FAULT': fault}),
            'server': server.wait(check=False)}
    for result in results.values():
        assert result.status == 1 and 'passed' not in result.stdout, results
    return results


@paths('wire')
@pytest.mark.parametrize('fault, operation, finder, message', [
    ('flip-bit', 'send', 'server', r'byte 2999 is 0x\w\w, expected'),
    ('short', 'write', 'server', 'byte 2999 is'),
    ('short', 'read', 'client', 'byte 2999 is'),
    ('long', 'write', 'server', 'guard byte .* next to payload byte 3000'),
    ('early', 'read', 'client', 'byte 0 is'),
    ('immediate', 'write-imm', 'server', 'immediate data is'),
    ('operand', 'fetch-add', 'server', 'byte . is'),
    ('key', 'write', 'client', 'error completion: remote access error'),
])
def test_fault_is_noticed(path, fault, operation, finder, message):
    results = run_with_fault(path, fault, '-o', operation)
    assert re.search(rf'transfer 5 \({operation}, .*{message}',
                     results[finder].stderr), results


@pytest.mark.ours
@paths('wire')
@pytest.mark.parametrize('fault, options, finder, message', [
    ('flip-bit', '--uc --lossy -o send', 'server', 'damaged, repeated or out'),
    ('short', '--uc --lossy -o write', 'server', 'but 2999 bytes arrived'),
    ('key', '--uc -o write', 'server', 'transfer 5 .* it was lost'),
    ('next-key', '-w 1 -o write', 'client', 'old key was not refused'),
    ('next-key', '-w 2 -o write --uc', 'server', 'old key was not refused'),
    ('no-invalidate', '-w 2 -o send-inv', 'server', 'invalidate flag is 0x0'),
])
def test_fault_of_an_extension_is_noticed(path, fault, options, finder,
                                          message):
    results = run_with_fault(path, fault, '-n', 16, *options.split(),
                             both=['--tcp'])
    assert re.search(message, results[finder].stderr), results


@paths('wire')
@pytest.mark.parametrize('both', [[], ['--tcp']], ids=['cm', 'tcp'])
def test_server_notices_a_killed_client(path, both):
    with start_endless_check(path, both=both) as (server, client):
        server.wait_for('^connected')
        client.kill()
        assert server.wait(20, check=False).status == 1


@paths('wire')
@pytest.mark.parametrize('both', [[], ['--tcp']], ids=['cm', 'tcp'])
def test_client_may_start_first(path, both):
    with path.client.guest.spawn(['rdma-check', '-n', 7, *both,
                                  path.server.ip]) as client:
        client.wait_for('^waiting for a server')
        path.server.guest.run(['rdma-check', *both])
        assert 'passed: 7 transfers' in client.wait().stdout


@pytest.mark.full
@pytest.mark.ours
@paths('wire')
def test_first_release_as_the_peer(path, tmp_path):
    host.run(['git', '-C', ROOT, 'archive', '-o', tmp_path / 'tar',
              f'{FORMAT_1}:contrib/rdma-check'])
    host.run(['tar', '-xf', 'tar'], cwd=tmp_path)
    old = [build_rdma_check(FORMAT_1, tmp_path)]
    new = ['rdma-check', '--extended', '--resize-cq', '--iova', 0, '-I', 64]
    for server, client in (old, new), (new, [*old, '-S', 1]):
        results = path.run(server, [*client, '-n', 100, path.server.ip],
                           output=LISTENING)
        assert [passed(result).transfers for result in results] == [100, 100]

    with path.server.guest.serve(old, output=LISTENING) as server:
        assert path.client.guest.run([*new, '-w', 1, path.server.ip],
                                     check=False).status == 1
        assert 'not this version' in server.wait(check=False).stderr


@pytest.mark.parametrize('options, message', [
    ('--ops write,wrote', "unknown operation 'wrote'"),
    ('--size 4X', "'4X' is not a size"),
    ('--size 2K:1K', 'smaller size first'),
    ('--size 99999999999999999999M', 'must fit in 1 GiB'),
    ('--depth -1', '--depth must be from 1 to 1024'),
    ('--sges 33', '--sges must be from 1 to 32'),
    ('--iterations -1', 'not a whole number'),
    ('--mtu 1500', '--mtu must be 256'),
    ('--windows 3', '--windows must be from 1 to 2'),
    ('--windows 1 --zero-based', '--zero-based needs --windows 2'),
    ('--ops send-inv', 'send-inv needs --windows 2'),
    ('--uc --ops read', '--uc has only send'),
    ('--lossy', '--lossy needs --uc'),
    ('--inline 4097', '--inline must be from 0 to 4096'),
    ('--iova 0x1008', 'not a multiple of 4096'),
    ('--iova 0xfffffffffffff000', 'below 2^64'),
    ('one two', "unexpected argument 'two'"),
])
def test_wrong_command_line(options, message):
    result = subprocess.run([BIN / 'rdma-check', *options.split()], text=True,
                            capture_output=True, timeout=30, check=False)
    assert result.returncode == 2 and message in result.stderr
