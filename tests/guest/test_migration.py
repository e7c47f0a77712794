# SPDX-License-Identifier: GPL-2.0-or-later
"""Live migration and snapshots in mid-transfer."""

import contextlib
import signal

import pytest

import nvme
from checking import FROM_RXE_UNDER_LOSS, LISTENING, passed
from helpers import MIB, full, wait_for_traffic
from migrating import load_both_ways, migratable, wait_for_progress
from pvrdma_lab import LabError, wait_until


@contextlib.contextmanager
def endless_rping(server, client):
    """It ends by itself at the first error or wrong byte."""
    command = ['rping', '-V', '-S', 20000, '-a', server.ip]
    with server.serve([*command, '-s']) as listener, \
            client.spawn([*command, '-c']) as pinger:
        yield
        for process in listener, pinger:
            assert process.running and not process.output, process.output


@pytest.mark.parametrize('migrations', [2, full(20)])
def test_in_a_row_with_rxe(guests, migrations):
    rxe, = guests.get('rxe')
    guest, = guests.boot(migratable('rping'))
    # No empty requests: after one, rxe cannot repeat a READ.
    with load_both_ways(guest, rxe, *FROM_RXE_UNDER_LOSS, '--size', '1:64K'), \
            endless_rping(guest, rxe), endless_rping(rxe, guest):
        wait_for_progress(guest, 4)
        for _ in range(migrations):
            guest.migrate()
            wait_for_progress(guest, 4)


def test_from_fabric_to_wire_and_back(guests):
    peer, = guests.get('fabric0')
    guest, = guests.boot(migratable(fabric=True))
    with load_both_ways(guest, peer):
        wait_for_traffic(guest, 'fabric')
        for fabric, link in (False, 'netdev'), (True, 'fabric'):
            guest.migrate(fabric=fabric)
            wait_for_traffic(guest, link)
            wait_for_progress(guest, 2)


@pytest.mark.full
def test_source_carries_on_after_a_refusal(guests):
    peer, = guests.get('fabric0')
    guest, = guests.boot(migratable(fabric=True))
    with load_both_ways(guest, peer):
        with pytest.raises(LabError, match='dev-caps-max-qp'):
            guest.migrate(properties={'dev-caps-max-qp': 100})
        wait_for_traffic(guest, 'fabric')


@pytest.mark.full
@pytest.mark.parametrize('role, peer', [('host', 'rxe'), ('target', 'wire0')])
def test_nvme(guests, role, peer):
    """rxe is never the host: on a resend it repeats fast registrations."""
    peer, = guests.get(peer)
    guest, = guests.boot(migratable(*nvme.PROGRAMS, modules=nvme.MODULES,
                                    memory=1024))
    client, server = (guest, peer) if role == 'host' else (peer, guest)
    with nvme.Target(server) as target, nvme.Disk(client, target) as disk:
        reconnects = disk.reconnects()
        with disk.verified_load(size=4 * MIB):
            guest.migrate()
        assert disk.reconnects() == reconnects


@pytest.mark.full
def test_1000_qps(boot):
    guest, = boot(migratable('many-qps'))
    holder = guest.spawn(['many-qps', 'hold', 1000])
    holder.wait_for('^holding', 120)
    before = guest.get('qps')
    guest.migrate()
    assert guest.get('qps') == before
    holder.close_stdin()
    holder.wait(120)


@contextlib.contextmanager
def silent_local_load(guest):
    """A snapshot can take back neither a peer nor what was printed."""
    with guest.serve(['rdma-check'], output=LISTENING) as server, \
            guest.spawn(['rdma-check', '-n', 0, guest.ip]) as client:
        client.wait_for('^connected')
        wait_for_progress(guest, 2)
        yield
        wait_for_progress(guest, 2)
        client.kill(signal.SIGINT)
        assert passed(client.wait()) == passed(server.wait())


def add_snapshot_disk(guest):
    path = guest.folder / 'snapshots.qcow2'
    path.touch()
    guest.qmp('blockdev-add', driver='file', node_name='file',
              filename=str(path))
    guest.qmp('blockdev-create', job_id='format',
              options={'driver': 'qcow2', 'file': 'file', 'size': 0})
    wait_until(lambda: guest.qmp('query-jobs')[0]['status'] == 'concluded',
               'the image')
    guest.qmp('job-dismiss', id='format')
    guest.qmp('blockdev-add', driver='qcow2', node_name='disk', file='file')


def test_savevm_and_loadvm(boot):
    guest, = boot(migratable())
    add_snapshot_disk(guest)

    def monitor(line):
        assert guest.qmp('human-monitor-command', command_line=line) == ''

    with silent_local_load(guest):
        guest.qmp('stop')
        saved = guest.get('qps')
        monitor('savevm first')
        for _ in range(2):
            guest.qmp('cont')
            wait_for_progress(guest, 2)
            guest.qmp('stop')
            monitor('loadvm first')
            assert ([qp.get('rq-psn') for qp in guest.get('qps')]
                    == [qp.get('rq-psn') for qp in saved])
        guest.qmp('cont')


@pytest.mark.full
def test_through_a_file(boot):
    guest, = boot(migratable())
    uri = f'file:{guest.folder}/state'

    def wait_for_end(qmp):
        wait_until(lambda: qmp('query-migrate').get('status') == 'completed',
                   'the migration')

    with silent_local_load(guest):
        guest.qmp('stop')
        guest.qmp('migrate', uri=uri)
        wait_for_end(guest.qmp)
        destination = guest.incoming()
        destination.qmp('migrate-incoming', uri=uri)
        wait_for_end(destination.qmp)
        guest.move_to(destination)
        guest.qmp('cont')
