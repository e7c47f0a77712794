# SPDX-License-Identifier: GPL-2.0-or-later
"""libfabric and UCX, by their own test programs."""

import contextlib
import re

import pytest

from helpers import KIB, paths

pytestmark = [pytest.mark.full, pytest.mark.both_ways]

FI_PORT = 47592
UCX_PORT = 13337
ROUNDS = 1000


@pytest.mark.parametrize('layers, endpoint', [('verbs', 'msg'),
                                              ('verbs;ofi_rxm', 'rdm')])
@paths('fabric', 'to-rxe', 'from-rxe')
def test_fi_pingpong(path, layers, endpoint):
    """With -c it compares the data.  Its six sizes go up to 1 MiB."""
    rounds = 3
    command = ['fi_pingpong', '-p', layers, '-e', endpoint, '-c',
               '-I', rounds]
    # For its default number of peers, rxm wants a larger CQ than rxe has.
    env = {'FI_UNIVERSE_SIZE': '2'} if 'rxe' in path.name else {}
    with path.carries(2 * rounds * KIB * KIB):
        _, client = path.run(command, [*command, path.server.ip],
                             port=FI_PORT, env=env)
    assert re.search(rf'(?m)^1m +{rounds} +={rounds} ', client.stdout)


@contextlib.contextmanager
def one_device_name(path):
    """ucx_perftest's server opens the device that its client names."""
    def rename(guest, old, new):
        if old != new:
            guest.run(['rdma', 'dev', 'set', old, 'name', new])

    rxe, ours = ((path.server, path.client) if path.name == 'to-rxe' else
                 (path.client, path.server))
    rename(rxe.guest, rxe.device, ours.device)
    try:
        yield ours.device
    finally:
        rename(rxe.guest, ours.device, rxe.device)


def perftest(path, size, *options, env):
    if 'rxe' in path.name:
        # UCX takes rxe's IPv4 datagrams for IPv6, and drops them.
        env = {**env, 'UCX_IB_GID_INDEX': '0'}
    command = ['ucx_perftest', '-s', size, '-n', ROUNDS, '-w', 100, *options,
               path.server.ip]
    with path.carries(ROUNDS * size):
        _, client = path.run(['ucx_perftest'], command, port=UCX_PORT, env=env,
                             timeout=30)
    assert re.search(rf'(?m)^Final: +{ROUNDS} ', client.stdout), client.output


@pytest.mark.parametrize('transport, name, size, layout', [
    ('rc_verbs', 'am_lat', 64, 'bcopy'),
    ('rc_verbs', 'put_bw', 4 * KIB, 'zcopy'),
    ('rc_verbs', 'get', 4 * KIB, 'zcopy'),
    # These need inline data. Without it, UD can wait for ever in a flush.
    *(pytest.param(*row, marks=pytest.mark.ours) for row in [
        ('rc_verbs', 'am_lat', 32, 'short'),
        ('rc_verbs', 'put_lat', 32, 'short'),
        ('ud_verbs', 'am_lat', 32, 'short'),
        ('ud_verbs', 'am_lat', 64, 'bcopy'),
        ('ud_verbs', 'am_bw', 64, 'bcopy')]),
])
@paths('fabric', 'to-rxe', 'from-rxe')
def test_ucx_transport(path, transport, name, size, layout):
    with one_device_name(path) as device:
        perftest(path, size, '-t', name, '-D', layout, '-x', transport,
                 '-d', f'{device}:1', env={})


@pytest.mark.parametrize('lanes', ['rc_v', 'ud_v'])
@paths('fabric', 'to-rxe', 'from-rxe')
def test_ucx_tagged_messages(path, lanes):
    """This layer connects its RC QPs by messages on UD."""
    perftest(path, 16 * KIB, '-t', 'tag_bw', env={'UCX_TLS': lanes})
