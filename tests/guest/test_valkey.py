# SPDX-License-Identifier: GPL-2.0-or-later
"""Valkey's RDMA transport, under the client that its own tests use."""

import os
import re

import pytest

from helpers import KIB, ROOT, paths
from packages import cached
from pvrdma_lab import host

pytestmark = [pytest.mark.soak, pytest.mark.both_ways]

PORT = 6379
CLIENTS = 2
# Enough values of 1 KiB to fill each 1 MiB receive buffer, and start again.
KEYS = 1200


@pytest.fixture(scope='module')
def valkey():
    """Built, as Debian's and conda-forge's programs leave RDMA out."""
    def build(into):
        into.mkdir()
        host.run(['bash', '-ec', '. "$0"; archive_get deb-src trixie "$1" '
                  'source --download-only valkey',
                  ROOT / 'scripts/lib/debian.sh', into])
        host.run('tar --extract --strip-components=1 --file *.orig.tar.*',
                 cwd=into)
        # The client waits for 1 s at most, which an emulated guest can exceed.
        host.run(['sed', '-i', '-E', r's/(timed = |port, )1000\b/\160000/',
                  'tests/rdma/rdma-test.c'], cwd=into)
        host.run(['make', '-C', 'tests/rdma'], cwd=into)
        host.run(['make', f'-j{os.cpu_count()}', '-C', 'src', 'valkey-server',
                  'BUILD_RDMA=yes', 'MALLOC=libc', 'OPTIMIZATION=-O0',
                  'DEBUG='], cwd=into)

    return cached('valkey', build)


@paths('fabric', 'to-rxe', 'from-rxe')
def test_values_come_back(valkey, path):
    """The client compares each value, and has the server fork in between."""
    with path.server.guest.serve(
            [valkey / 'src/valkey-server', '--port', 0, '--rdma-port', PORT,
             '--rdma-bind', path.server.ip, '--protected-mode', 'no'],
            port=PORT) as server, path.carries(2 * CLIENTS * KEYS * KIB):
        client = path.client.guest.run(
            [valkey / 'tests/rdma/rdma-test', '-h', path.server.ip, '-p', PORT,
             '-t', CLIENTS, '-m', KEYS, '-M', KEYS + 1], timeout=180)
        server.wait_for('Background saving terminated with success')
    path.server.guest.run(['rm', 'dump.rdb'])
    assert re.findall(r'GET (\d+) KVs \[OK\]', client.stdout) \
        == [str(KEYS)] * CLIENTS
