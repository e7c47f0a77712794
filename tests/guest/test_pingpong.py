# SPDX-License-Identifier: GPL-2.0-or-later
"""rdma-core's ping-pong programs and perftest, on every path."""

import itertools
import re

import pytest

from helpers import KIB, MIB, PROVIDERS, TOOL_PORT, full

PATH_MTU = {1500: 1024, 9000: 4096}

# The default run meets each value once with each provider. The full run adds
# the other combinations, at which the providers take turns.
QUICK = [(1500, 'ipv4', 'poll'), (9000, 'link-local', 'events')]
OTHERS = [variant for variant in itertools.product(
    PATH_MTU, ['ipv4', 'link-local'], ['poll', 'events'])
    if variant not in QUICK]
variants = pytest.mark.parametrize('mtu, gid, mode, provider', [
    *((*variant, name) for variant in QUICK for name in PROVIDERS),
    *(full(*variant, name) for variant, name
      in zip(OTHERS, itertools.cycle(PROVIDERS)))], indirect=['provider'])


def pingpong(path, command, size, rounds, gid, mode):
    events = ['-e'] if mode == 'events' else []
    with path.carries(2 * size * rounds):
        results = path.run_tool(
            [*command, '-c', '-s', size, '-n', rounds, *events],
            link_local=gid == 'link-local')
    for result in results:
        assert f'{2 * size * rounds} bytes in' in result.stdout
        assert 'invalid data' not in result.output
        assert ('GID fe80:' in result.stdout) == (gid == 'link-local')


@variants
def test_rc_pingpong(path, mtu, gid, mode):
    path.set_mtu(mtu)
    for size, rounds in [(1, 20), (PATH_MTU[mtu] + 1, 20), (MIB, 2)]:
        pingpong(path, ['ibv_rc_pingpong', '-m', PATH_MTU[mtu]], size, rounds,
                 gid, mode)


@variants
def test_ud_pingpong(path, mtu, gid, mode):
    path.set_mtu(mtu)
    for size in 1, PATH_MTU[mtu]:
        pingpong(path, ['ibv_ud_pingpong'], size, 20, gid, mode)


@pytest.mark.ours
@pytest.mark.parametrize('mtu, gid, mode', [QUICK[0], full(*QUICK[1])])
def test_uc_pingpong(path, mtu, gid, mode):
    path.set_mtu(mtu)
    for size in 1, 16 * KIB + 1:
        pingpong(path, ['ibv_uc_pingpong', '-m', PATH_MTU[mtu]], size, 20, gid,
                 mode)


@pytest.mark.ours
@pytest.mark.parametrize('mode', ['poll', full('events')])
def test_new_posting_interface(path, mode):
    pingpong(path, ['ibv_rc_pingpong', '-N'], 3000, 20, 'ipv4', mode)


@pytest.mark.ours
def test_timestamps(path):
    """rxe has none, so its end goes without."""
    ends = path.server, path.client
    stamps = [end.guest.spec.kind == 'pvrdma' for end in ends]
    commands = path.tool_commands(['ibv_rc_pingpong', '-c', '-n', 20])
    results = path.run(*(command + ['-t'] * stamped for command, stamped
                         in zip(commands, stamps)), port=TOOL_PORT)
    for result in itertools.compress(results, stamps):
        least = re.search(r'Min receive completion clock cycles = (\d+)',
                          result.stdout)
        assert 0 < int(least[1]) < 60 * 10**9


@pytest.mark.both_ways
@pytest.mark.parametrize('program', ['ib_write_bw', 'ib_read_bw'])
def test_perftest_bandwidth(path, program):
    size, count = 64 * KIB, 40
    with path.carries(size * count):
        _, client = path.run_tool([program, '-F', '-s', size, '-n', count],
                                  gid_option='-x')
    rows = [line.split()[:2] for line in client.stdout.splitlines()]
    assert [str(size), str(count)] in rows
