# SPDX-License-Identifier: GPL-2.0-or-later
"""Live migration in mid-transfer."""

import contextlib
import os
import statistics
import time

import pytest

import nvme
from checking import (EVERY_INTERFACE, EVERY_TRANSFER, FROM_RXE_UNDER_LOSS,
                      checked_load)
from helpers import MIB, ROOT, End, Path, full, wait_for_traffic
from migrating import load_both_ways, migratable, wait_for_progress
from pvrdma_lab import GuestSpec, LabError, Share

FILE_USER = ['/usr/bin/python3', '-IS', ROOT / 'tests/guest/file_user.py']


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


@pytest.mark.soak
def test_a_thousand_in_a_row(guests, tmp_path):
    """PVRDMA_MIGRATIONS gives another number."""
    count = int(os.environ.get('PVRDMA_MIGRATIONS', 1000))
    peer, = guests.get('fabric0')
    guest, = guests.boot(GuestSpec(fabric=True, memory=256,
                                   shares=[Share(tmp_path, writable=True)]))
    files = guest.spawn([*FILE_USER, '0.01'], cwd=tmp_path)
    files.wait_for('^0$')
    pauses = []
    with load_both_ways(guest, peer):
        wait_for_progress(guest, 2)
        started = time.monotonic()
        for _ in range(count):
            pauses.append(guest.migrate()['pause'])
            wait_for_progress(guest, 2)
        seconds = time.monotonic() - started
    (tmp_path / 'stop').touch()
    assert files.wait().stdout.endswith('\nintact\n')
    print(f'\n{count} migrations in {seconds:.0f} s; pauses: median '
          f'{statistics.median(pauses):.0f} ms, longest {max(pauses):.0f} ms')


@pytest.mark.full
def test_guest_that_never_stops_writing_its_memory(boot):
    guest, = boot(GuestSpec(memory=384, qemu_args=[
        '-global', 'migration.x-downtime-limit=1']))
    with guest.spawn('dd if=/dev/zero of=/dev/null bs=128M '
                     'status=progress') as writer:
        writer.wait_for('copied')
        assert guest.migrate()['ram']['dirty-sync-count'] > 4
        assert writer.running


def test_from_fabric_to_wire_and_back(guests):
    peer, = guests.get('fabric0')
    guest, = guests.boot(migratable(fabric=True))
    with load_both_ways(guest, peer):
        wait_for_traffic(guest, 'fabric')
        for fabric, link in (False, 'netdev'), (True, 'fabric'):
            guest.migrate(fabric=fabric)
            wait_for_traffic(guest, link)
            wait_for_progress(guest, 2)


@pytest.mark.ours
@pytest.mark.parametrize('peer', ['fabric0', full('wire0')])
def test_extensions_in_mid_use(guests, peer):
    peer, = guests.get(peer)
    guest, = guests.boot(migratable(fabric=peer.spec.fabric))
    # What is on its way to a guest that stops is lost, and UC never repeats.
    with load_both_ways(guest, peer, *EVERY_TRANSFER, both=EVERY_INTERFACE), \
            checked_load(Path('wire', End(guest), End(peer)), '--lossy',
                         '--windows', 1, both=['--uc']):
        wait_for_progress(guest, 2)
        guest.migrate()
        wait_for_progress(guest, 2)


@pytest.mark.full
@pytest.mark.ours
def test_extensions_in_mid_use_with_rxe(guests):
    rxe, = guests.get('rxe')
    guest, = guests.boot(migratable())
    # rxe repeats no READ of a zero-based window; see also FROM_RXE_UNDER_LOSS.
    with load_both_ways(guest, rxe, '--windows', 2, '--inline', 512, '--ops',
                        'send,send-inv,write,read', '--size', '1:64K',
                        both=['--resize-cq', '--iova', 0]), \
            checked_load(Path('wire', End(guest), End(rxe)), '--lossy',
                         both=['--uc']):
        wait_for_progress(guest, 2)
        guest.migrate()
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
    """rxe is never the host: loss fails that with an rxe target too."""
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
