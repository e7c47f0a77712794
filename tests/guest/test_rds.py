# SPDX-License-Identifier: GPL-2.0-or-later
"""The kernel's Reliable Datagram Sockets, on their RDMA transport."""

import pytest

from helpers import paths

pytestmark = pytest.mark.full

# Each side of rds-check gets each size as a datagram, and up to two pages of
# it by a READ or a WRITE.
RECEIVED = sum(size + min(size, 8179)
               for size in (1, 4095, 4096, 4097, 100_003, 1_000_003))


@paths('fabric', 'to-rxe', 'from-rxe')
def test_datagrams_reads_and_writes(path):
    ends = path.server, path.client
    for end in ends:
        end.guest.run(['modprobe', 'rds_rdma'])
    try:
        with path.carries(2 * RECEIVED):
            results = path.run(['rds-check', path.server.ip],
                               ['rds-check', path.client.ip, path.server.ip],
                               output='listening')
    finally:
        # A connection outlives its sockets, and is made anew if it breaks.
        for end in ends:
            end.guest.run(['rmmod', 'rds_rdma', 'rds'])
    for result in results:
        assert f'{RECEIVED} bytes were right' in result.stdout
