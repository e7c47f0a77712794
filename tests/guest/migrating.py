# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests that can migrate, and the load that they carry while they do."""

import contextlib

from checking import checked_load
from helpers import End, Path
from pvrdma_lab import GuestSpec, wait_until

# About 4 s for each try, which outlasts a pause even on a busy machine.
PATIENT = ('--ack-timeout', 20)


def migratable(*programs, **options):
    return GuestSpec(
        programs=['rdma-check', *programs], memory=options.pop('memory', 384),
        **options)


def wait_for_progress(guest, connections):
    """Wait until packets have moved on each of the guest's connections."""
    def positions():
        return {qp['qpn']: (qp['sq-psn'], qp['rq-psn'])
                for qp in guest.get('qps')
                if qp['type'] == 'RC' and qp['state'] == 'RTS'}

    wait_until(lambda: len(positions()) == connections,
               f'{connections} connections in {guest.name}')
    before = positions().items()
    wait_until(lambda: not positions().items() & before,
               f'traffic on each connection of {guest.name}')
    assert len(positions()) == connections


@contextlib.contextmanager
def load_both_ways(first, second, *options, both=(), **keywords):
    """Each guest is requester on one connection and responder on another."""
    ends = End(first), End(second)
    keywords['both'] = (*PATIENT, *both)
    with checked_load(Path('wire', *ends), *options, **keywords), \
            checked_load(Path('wire', *ends[::-1]), *options, **keywords):
        yield
