# SPDX-License-Identifier: GPL-2.0-or-later
"""Every perftest program, in each mode that it has."""

import re

import pytest

from helpers import TOOL_PORT, full, paths
from pvrdma_lab import CommandError

BANDWIDTH = ['ib_send_bw', 'ib_write_bw', 'ib_read_bw', 'ib_atomic_bw']
LATENCY = ['ib_send_lat', 'ib_write_lat', 'ib_read_lat', 'ib_atomic_lat']
ITERATIONS = 5
NO_LISTENER = 'RDMA_CM_EVENT_REJECTED; error: 8.'


def run_through_the_cm(path, command, tries=4):
    """perftest's client dies if it beats the server's second listen."""
    try:
        return path.run(command, [*command, path.server.ip], port=TOOL_PORT)
    except CommandError as error:
        if tries == 1 or NO_LISTENER not in str(error):
            raise
    return run_through_the_cm(path, command, tries - 1)


def perftest(path, program, *options, iterations=ITERATIONS):
    """Return the (size, iterations) of each row that the client reports."""
    command = [program, '-F', '-n', iterations, *options]
    if '-R' in options:
        _, client = run_through_the_cm(path, command)
    else:
        _, client = path.run_tool(command, gid_option='-x', timeout=240)
    return [(int(size), int(count)) for size, count in
            re.findall(r'^ (\d+) +(\d+) +\d', client.stdout, re.MULTILINE)]


def default_size(program):
    return 8 if 'atomic' in program else 65536 if program in BANDWIDTH else 2


@paths('wire', full('to-rxe'), full('from-rxe'))
@pytest.mark.parametrize('program', BANDWIDTH + LATENCY)
def test_through_the_cm(path, program):
    assert perftest(path, program, '-R') == [(default_size(program),
                                              ITERATIONS)]


@paths('fabric', full('to-rxe'), full('from-rxe'))
@pytest.mark.parametrize('program', BANDWIDTH)
def test_both_ways_on_many_qps(path, program):
    qps = 32
    size = [] if 'atomic' in program else ['-s', 4096]
    (_, count), = perftest(path, program, '-b', '-q', qps, *size)
    assert count == qps * ITERATIONS


@pytest.mark.parametrize('path, program', [
    pytest.param(path, program, marks=(
        pytest.mark.soak if 'rxe' in path and program in LATENCY
        else pytest.mark.full))
    for program in BANDWIDTH + LATENCY if 'atomic' not in program
    for path in ('fabric', 'to-rxe', 'from-rxe')], indirect=['path'])
def test_all_sizes(path, program):
    path.set_mtu(9000)
    assert perftest(path, program, '-a') == [(1 << bit, ITERATIONS)
                                             for bit in range(1, 24)]


@paths('fabric', full('to-rxe'), full('from-rxe'))
@pytest.mark.parametrize('arguments', [
    'ib_send_bw -c UD -s 1024', 'ib_send_bw --use-srq -s 1024',
    'ib_atomic_bw -A CMP_AND_SWAP'])
def test_other_modes(path, arguments):
    (_, count), = perftest(path, *arguments.split())
    assert count == ITERATIONS
