# SPDX-License-Identifier: GPL-2.0-or-later
"""FLUSH, which needs a newer libibverbs than Debian 12's."""

import dataclasses

import pytest

import packages
from checking import (EVERY_INTERFACE, LOSS, build_rdma_check, check,
                      roce_rules)
from helpers import ROOT, End, Path, paths
from migrating import load_both_ways, migratable, wait_for_progress
from test_raw_socket import UPLINK, boot_behind_uplink  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.ours]

MIX = ('--ops', 'flush,write,read,atomic-write', '--size', '1:8K')


@pytest.fixture(scope='module')
def program():
    prefix = packages.conda_forge('rdma-core', 65)
    return build_rdma_check(
        'flush', ROOT / 'contrib/rdma-check', '-DHAVE_IBV_WR_FLUSH',
        f'-I{prefix}/include', f'-L{prefix}/lib', f'-Wl,-rpath,{prefix}/lib')


def check_flush(path, program):
    with path.carries(100_000):
        # The CM sets the QP's access flags; with --tcp, the program does.
        check(path, '-n', 48, *MIX, program=program)
        check(path, '-n', 48, *MIX, '--windows', 2, '--zero-based',
              both=['--tcp'], program=program)


@paths('fabric', 'wire', 'loopback', 'to-rxe', 'from-rxe')
def test_flush(path, program):
    check_flush(path, program)


def test_through_a_raw_socket(guests, program,
                              boot_behind_uplink):  # noqa: F811
    path = boot_behind_uplink(netdev=UPLINK)
    check(Path('wire', path.client, path.server), '-n', 48, *MIX,
          program=program)
    peer, = guests.get('wire0')
    check_flush(dataclasses.replace(path, server=End(peer)), program)


@paths('wire')
def test_under_loss(path, bridge, program):
    with roce_rules(bridge, LOSS) as counts:
        check(path, '-n', 96, *MIX, both=['--tcp', '--ack-timeout', 15],
              program=program)
        assert counts()[0] > 5


def test_in_mid_migration(guests, program):
    peer, = guests.get('wire0')
    guest, = guests.boot(migratable(program))
    with load_both_ways(guest, peer, *MIX, both=EVERY_INTERFACE,
                        program=program):
        wait_for_progress(guest, 2)
        guest.migrate()
        wait_for_progress(guest, 2)
