# SPDX-License-Identifier: GPL-2.0-or-later
"""Going back in time: each request is then carried out, or it fails."""

import contextlib
import signal

import pytest

from checking import EVERY_INTERFACE, EVERY_TRANSFER, LISTENING, passed
from helpers import full
from migrating import migratable, wait_for_progress
from pvrdma_lab import GuestSpec, Share, wait_until
from pvrdma_lab.migration import incoming, move_to
from pvrdma_lab.rdma import join_fabric
from stepping import RETRY_EXCEEDED, SUCCESS, connect


class Snapshot:
    """By savevm. Like the next, it leaves the guest stopped."""

    def __init__(self, guest):
        self.guest = guest
        path = guest.folder / 'snapshots.qcow2'
        path.touch()
        guest.qmp('blockdev-add', driver='file', node_name='file',
                  filename=str(path))
        guest.qmp('blockdev-create', job_id='format',
                  options={'driver': 'qcow2', 'file': 'file', 'size': 0})
        wait_until(lambda: guest.qmp('query-jobs')[0]['status'] == 'concluded',
                   'the image')
        guest.qmp('job-dismiss', id='format')
        guest.qmp('blockdev-add', driver='qcow2', node_name='disk',
                  file='file')
        self._monitor('savevm first')

    def _monitor(self, line):
        self.guest.qmp('stop')
        assert not self.guest.qmp('human-monitor-command', command_line=line)

    def load(self):
        self._monitor('loadvm first')


class SavedFile:
    """By migration to a file, which a new QEMU loads."""

    def __init__(self, guest):
        self.guest = guest
        self._uri = f'file:{guest.folder}/state'
        guest.qmp('stop')
        self._run(guest.qmp, 'migrate')

    def _run(self, qmp, command):
        qmp(command, uri=self._uri)
        wait_until(lambda: qmp('query-migrate').get('status') == 'completed',
                   'the migration')

    def load(self):
        self.guest.qmp('stop')
        destination = incoming(self.guest)
        self._run(destination.qmp, 'migrate-incoming')
        move_to(self.guest, destination)


@contextlib.contextmanager
def silent_local_load(guest, *options, both=()):
    """A snapshot cannot take back what was printed."""
    with guest.serve(['rdma-check', *both], output=LISTENING) as server, \
            guest.spawn(['rdma-check', '-n', 0, *both, *options,
                         guest.ip]) as client:
        client.wait_for('^connected')
        wait_for_progress(guest, 2)
        yield
        wait_for_progress(guest, 2)
        client.kill(signal.SIGINT)
        assert passed(client.wait()) == passed(server.wait())


@pytest.mark.parametrize('way', [Snapshot, full(SavedFile)])
def test_connections_within_the_guest_go_on(boot, way):
    guest, = boot(migratable())

    def positions():
        return [qp.get('rq-psn') for qp in guest.get('qps')]

    with silent_local_load(guest):
        saved = way(guest)
        before = positions()
        for _ in range(2):
            guest.qmp('cont')
            wait_for_progress(guest, 2)
            saved.load()
            assert positions() == before
        guest.qmp('cont')


@pytest.mark.full
@pytest.mark.ours
@pytest.mark.parametrize('way', [Snapshot, SavedFile])
def test_extensions_within_the_guest_go_on(boot, way):
    guest, = boot(migratable())
    with silent_local_load(guest, *EVERY_TRANSFER, both=EVERY_INTERFACE), \
            silent_local_load(guest, '--lossy', '--windows', 1, both=['--uc']):
        saved = way(guest)
        guest.qmp('cont')
        wait_for_progress(guest, 2)
        saved.load()
        guest.qmp('cont')


@pytest.mark.parametrize('way, peer', [
    (Snapshot, 'rxe'), full(Snapshot, 'fabric0'), full(SavedFile, 'wire0')])
def test_only_a_peer_that_has_gone_on_fails(guests, way, peer):
    peer, = guests.get(peer)
    guest, = guests.boot(migratable('rc-steps', 'ibv_rc_pingpong',
                                    fabric=peer.spec.fabric))
    if peer.spec.fabric:
        join_fabric(peer, guest)
    writer, target = connect(guest, peer)
    idle, idle_target = connect(guest, peer)
    assert writer('write', 1) == idle('write', 1) == SUCCESS

    saved = way(guest)
    guest.qmp('cont')
    assert writer('write', 2) == SUCCESS
    saved.load()
    guest.qmp('cont')

    assert (writer('write', 3), target('peek')) == (RETRY_EXCEEDED, '2')
    assert (idle('write', 3), idle_target('peek')) == (SUCCESS, '3')


@pytest.mark.full
@pytest.mark.parametrize('way', [Snapshot, SavedFile])
def test_open_files_of_the_host_go_on(boot, tmp_path, way):
    (tmp_path / 'lines').write_text('first\nsecond\n')
    guest, = boot(GuestSpec(memory=256, shares=[Share(tmp_path)]))
    reader = guest.spawn('exec 3<lines; read a <&3; echo $a; read _; cat <&3',
                         cwd=tmp_path)
    reader.wait_for('first')
    way(guest).load()
    guest.qmp('cont')
    reader.close_stdin()
    assert reader.wait().stdout == 'first\nsecond\n'


@pytest.mark.full
def test_load_names_an_open_file_that_is_gone(boot, tmp_path):
    (tmp_path / 'lines').touch()
    guest, = boot(GuestSpec(memory=256, shares=[Share(tmp_path)]))
    guest.spawn('exec 3<lines; echo open; read _',
                cwd=tmp_path).wait_for('open')
    Snapshot(guest)
    (tmp_path / 'lines').unlink()
    assert 'lines again: No such file' in guest.qmp(
        'human-monitor-command', command_line='loadvm first')


@pytest.mark.full
def test_cluster_goes_back_together(boot):
    cluster = boot(*[migratable('rc-steps', fabric=True)] * 2)
    writer, target = connect(*cluster)
    snapshots = [Snapshot(guest) for guest in cluster]
    for value in 1, 2:
        for guest in cluster:
            guest.qmp('cont')
        assert (writer('write', value), target('peek')) == (SUCCESS,
                                                            str(value))
        for snapshot in snapshots:
            snapshot.load()
