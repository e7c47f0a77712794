# SPDX-License-Identifier: GPL-2.0-or-later
"""Every perftest program, in each mode that it has."""

import itertools
import math
import re

import pytest

from helpers import BIN, PROVIDERS, TOOL_PORT, full, paths
from pvrdma_lab import host

BANDWIDTH = ['ib_send_bw', 'ib_write_bw', 'ib_read_bw', 'ib_atomic_bw']
LATENCY = ['ib_send_lat', 'ib_write_lat', 'ib_read_lat', 'ib_atomic_lat']
ITERATIONS = 5
SEND_ONLY = '4'

# The options that each program takes. WRITE has no events. Every CQ
# moderation that results divides the matrix's iterations, as perftest needs.
# This order keeps -R, -b and -r out of one row: the CM has the client ask for
# a pause of 655 ms whenever it runs out of receives.
_STREAM = ['-R', '-q 3', '-l 4', '-b', '-Q 2', '-t 7']
MATRIX = {
    'ib_send_bw': [*_STREAM, '-e', '--use-srq', '-r 37'],
    'ib_write_bw': _STREAM,
    'ib_read_bw': [*_STREAM, '-e', '-o 3'],
    'ib_atomic_bw': [*_STREAM, '-e', '-o 6', '-A CMP_AND_SWAP'],
    'ib_send_lat': ['-R', '-e', '--use-srq', '-r 37'],
    'ib_write_lat': ['-R'],
    'ib_read_lat': ['-R', '-e', '-o 6'],
    'ib_atomic_lat': ['-R', '-e', '-o 3'],
}


def pairwise(options):
    """The fewest rows in which any two options are on and off in all ways."""
    for count in itertools.count(2):
        columns = list(itertools.combinations(range(1, count),
                                              math.ceil(count / 2)))
        if len(columns) >= len(options):
            return [[option for option, rows in zip(options, columns)
                     if row in rows] for row in range(count)]


def shared_out(lines, path_names):
    """The providers take turns, so each meets every line and every path."""
    return [(path, line, PROVIDERS[(row + column) % 2])
            for row, line in enumerate(lines)
            for column, path in enumerate(path_names)]


def command_at(end, words):
    # With events, these hang at an rxe end whatever its peer, so it polls.
    # - A bandwidth test polls one batch for each event, and leaves the rest.
    #   `ib_read_bw -e -Q 2 -q 3` hangs between two rxe guests.
    # - ib_send_lat needs its send to complete before the answer, and rxe has a
    #   worker for each. Between two rxe guests 2 runs of 7 overflowed a CQ.
    if (end.guest.spec.kind == 'rxe'
            and words[0] in [*BANDWIDTH, 'ib_send_lat']):
        words = [word for word in words if word != '-e']
    if '-R' in words:
        return words
    return [*words, '-d', end.device, '-x', end.gid_index]


def run_through_the_cm(path, listen, connect, timeout):
    """See programs/listen-first.c."""
    env = {'LD_PRELOAD': f'{BIN}/listen-first.so'}
    with path.server.guest.serve(listen, output='listen 1',
                                 env=env) as server, \
            path.client.guest.spawn(connect, env=env) as client:
        server.wait_for('listen 2')
        client.write('\n')
        return client.wait(timeout), server.wait(timeout)


def perftest(path, line, iterations=ITERATIONS, timeout=60, new_posting=False):
    """Return the (size, iterations) of each row that the client reports."""
    env = {'LD_PRELOAD': f'{BIN}/known-adapter.so'} if new_posting else {}
    words = [*line.split(), '-F', '-n', iterations]
    listen = command_at(path.server, words)
    connect = [*command_at(path.client, words), path.server.ip]
    if '-R' in words:
        client, _ = run_through_the_cm(path, listen, connect, timeout)
    else:
        _, client = path.run(listen, connect, port=TOOL_PORT, timeout=timeout,
                             env=env)
    assert bool(re.search(r'ibv_wr\* API +: ON', client.stdout)) == new_posting
    return [(int(size), int(count)) for size, count in
            re.findall(r'^ (\d+) +(\d+) +\d', client.stdout, re.MULTILINE)]


def default_size(program):
    return 8 if 'atomic' in program else 65536 if program in BANDWIDTH else 2


@pytest.mark.both_ways
@paths('wire')
@pytest.mark.parametrize('program', BANDWIDTH + LATENCY)
def test_through_the_cm(path, program):
    assert perftest(path, f'{program} -R') == [(default_size(program),
                                                ITERATIONS)]


@pytest.mark.full
@pytest.mark.parametrize('path, line, provider', shared_out(
    [' '.join([program, *row])
     for program, options in MATRIX.items() for row in pairwise(options)],
    ['fabric', 'wire', 'to-rxe', 'from-rxe']), indirect=['path', 'provider'])
def test_matrix(path, line):
    size = 8 if 'atomic' in line else 1500
    iterations = 700 if '_bw' in line else 100
    total = iterations * (3 if '-q 3' in line else 1)
    if 'atomic' not in line:
        line += f' -s {size}'
    with path.carries(total * size):
        assert perftest(path, line, iterations, timeout=20) == [(size, total)]


@pytest.mark.both_ways
@paths('wire', full('fabric'))
def test_send_completes_before_its_answer(path):
    """perftest takes the next event after a send to be that send's."""
    assert perftest(path, 'ib_send_lat -e', 1000) == [(2, 1000)]


@pytest.mark.full
@paths('to-rxe', 'from-rxe')
def test_rxe_gets_the_ack_before_the_answer(path, tmp_path):
    ours = (path.server if path.name == 'from-rxe' else path.client).guest
    ours.set('pcap', tmp_path / 'capture')
    try:
        assert perftest(path, 'ib_send_lat -e', 1000, 30) == [(2, 1000)]
    finally:
        ours.set('pcap', '')

    table = host.run(['tshark', '-r', tmp_path / 'capture', '-T', 'fields',
                      '-e', 'ip.src', '-e', 'infiniband.bth.opcode',
                      '-e', 'infiniband.bth.psn'])
    # A dictionary keeps only the first of a packet that was sent again.
    packets = dict.fromkeys(map(tuple, map(str.split, table.splitlines())))
    sends, owed = 0, None
    for source, opcode, psn in packets:
        if source != ours.ip:
            owed = psn if opcode == SEND_ONLY else owed
        elif opcode == SEND_ONLY:
            assert owed is None
            sends += 1
        elif psn == owed:
            owed = None
    assert sends == 1000


@pytest.mark.both_ways
@paths('fabric', full('wire'))
def test_more_completions_than_one_poll_takes(path):
    assert perftest(path, 'ib_send_bw -b -e -q 16 -s 4096', 200) == [
        (4096, 16 * 200)]


@paths('from-rxe')
@pytest.mark.parametrize('line', [
    'ib_read_bw -o 3', full('ib_read_bw -o 6'),
    full('ib_atomic_bw -o 3'), 'ib_atomic_bw -o 6'])
def test_peer_rounds_its_depth_up(path, line):
    (_, count), = perftest(path, line, 200)
    assert count == 200


@paths('fabric', full('to-rxe'), full('from-rxe'))
@pytest.mark.parametrize('program', BANDWIDTH)
def test_both_ways_on_many_qps(path, program):
    qps = 32
    size = '' if 'atomic' in program else '-s 4096'
    (_, count), = perftest(path, f'{program} -b -q {qps} {size}')
    assert count == qps * ITERATIONS


@pytest.mark.parametrize('path, program', [
    pytest.param(path, program, marks=(
        pytest.mark.soak if 'rxe' in path and program in LATENCY
        else pytest.mark.full))
    for program in BANDWIDTH + LATENCY if 'atomic' not in program
    for path in ('fabric', 'to-rxe', 'from-rxe')], indirect=['path'])
def test_all_sizes(path, program):
    path.set_mtu(9000)
    assert perftest(path, f'{program} -a', timeout=240) == [
        (1 << bit, ITERATIONS) for bit in range(1, 24)]


@pytest.mark.both_ways
@paths('fabric', full('to-rxe'), full('from-rxe'))
@pytest.mark.parametrize('line', [
    'ib_send_bw -c UD -s 1024', 'ib_send_bw --use-srq -s 1024',
    'ib_atomic_bw -A CMP_AND_SWAP'])
def test_other_modes(path, line):
    (_, count), = perftest(path, line)
    assert count == ITERATIONS


@pytest.mark.ours
@pytest.mark.parametrize('line', [
    'ib_send_lat -I 512 -s 512', 'ib_write_bw -c UC -s 3000',
    full('ib_write_lat -I 512 -s 512'), full('ib_send_bw -I 512 -s 300 -l 5'),
    full('ib_send_bw -c UD -I 512 -s 512'), full('ib_send_bw -c UC -s 3000'),
    full('ib_send_lat -c UC -I 64 -s 64'), full('ib_write_lat -c UC -s 3000')])
def test_inline_and_uc(path, line):
    (size, count), = perftest(path, line, 20)
    assert f'-s {size}' in line and count == 20


@pytest.mark.ours
@pytest.mark.parametrize('line', [
    'ib_write_bw -l 5 -s 3000', full('ib_read_bw -s 3000'),
    full('ib_atomic_bw'), full('ib_send_lat -I 200 -s 200'),
    full('ib_send_bw -c UD -s 1000'), full('ib_write_bw -c UC -s 3000')])
def test_new_posting_interface(path, line):
    """See programs/known-adapter.c."""
    (_, count), = perftest(path, line, 20, new_posting=True)
    assert count == 20
