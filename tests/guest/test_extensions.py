# SPDX-License-Identifier: GPL-2.0-or-later
"""Every byte of the operations that our provider adds, on each path."""

import pytest

from checking import (EVERY_INTERFACE, EVERY_TRANSFER, KEEP_REFUSAL, LISTENING,
                      LOSS, check, checked_load, roce_rules)
from helpers import MIB, End, Path, paths, wait_for_traffic
from pvrdma_lab import GuestSpec
from test_decoding import capture, decode
from test_raw_socket import UPLINK, boot_behind_uplink  # noqa: F401

pytestmark = pytest.mark.ours

SMALL = ('--size', '0:16K')

UC_SEND = set(range(0x20, 0x26))
UC_WRITE = set(range(0x26, 0x2c))
RC_SEND_INVALIDATE = {0x16, 0x17}


def check_everything(path):
    # rxe's ibv_wr_set_*_list() get the total length wrong.
    pieces = ('--sges', 1) if path.name == 'from-rxe' else ()
    with path.carries(500_000):
        check(path, '-n', 160, *SMALL, *EVERY_TRANSFER, *pieces,
              both=EVERY_INTERFACE)
        check(path, '-n', 64, *SMALL, '--windows', 1, '--inline', 512,
              both=['--uc'])


def test_everything_at_once(path):
    check_everything(path)


def test_everything_through_a_raw_socket(boot_behind_uplink):  # noqa: F811
    path = boot_behind_uplink(netdev=UPLINK)
    check_everything(path)
    check(Path('wire', path.client, path.server), '-n', 64, *SMALL,
          *EVERY_TRANSFER)
    assert not path.client.guest.counters()['tx-netdev-packets']


@pytest.mark.full
def test_other_combinations(path):
    """An even seed leaves the old key's window invalid; an odd one rebinds."""
    # rxe has no local invalidation on UC.
    uc = ('-w', 1) if path.name == 'to-rxe' else ('-w', 2, '--zero-based')
    for options, both in [
            (('-w', 1, '--inline', 512, '--sges', 32), ('--iova', 0)),
            (('-w', 2, '-o', 'write,read,atomic-write', '-S', 2), ('--tcp',)),
            (('-w', 2, '-o', 'send-inv', '-S', 2), ('--resize-cq', '--poll')),
            ((*uc, '-S', 2), ('--uc', '--mtu', 256))]:
        check(path, '-n', 48, '--size', '0:4K', *options, both=both)


@pytest.mark.full
@paths('fabric', 'wire', 'loopback')
def test_uc_by_every_interface(path):
    check(path, '-n', 64, *SMALL, '-w', 2, '-I', 512,
          both=['--uc', *EVERY_INTERFACE])


@pytest.mark.full
@paths('wire', 'to-rxe', 'from-rxe')
def test_reliable_operations_survive_loss(path, bridge):
    options = {
        'wire': EVERY_TRANSFER,
        # rxe repeats no READ of a zero-based window.
        'to-rxe': [word for word in EVERY_TRANSFER if word != '--zero-based'],
        # It repeats its own atomic write with address 0; see also
        # FROM_RXE_UNDER_LOSS.
        'from-rxe': ('-w', 2, '--zero-based', '-I', 512, '--sges', 1, '-o',
                     'send,send-inv,write,write-imm,read')}[path.name]
    with roce_rules(bridge, KEEP_REFUSAL, LOSS) as counts:
        check(path, '-n', 160, '--size', '1:8K', *options,
              both=['--tcp', '--ack-timeout', 15, *EVERY_INTERFACE])
        assert counts()[0] > 5


@pytest.mark.full
@paths('wire', 'from-rxe')
def test_uc_loses_only_whole_messages(path, bridge):
    with roce_rules(bridge, LOSS):
        totals = check(path, '-n', 320, '--size', '0:8K', '--lossy',
                       both=['--uc'])
    assert 10 < totals.lost < totals.transfers / 2


@pytest.mark.full
@paths('wire', 'to-rxe', 'from-rxe')
def test_uc_loses_nothing_on_an_idle_tap(path):
    with path.carries(8 * MIB):
        check(path, '-n', 128, '--size', '64K', both=['--uc'])


@pytest.mark.full
def test_uc_loses_nothing_from_wire_to_fabric(guests, bridge):
    peer, = guests.get('fabric0')
    guest, = guests.boot(GuestSpec(fabric=True))
    bridge.run(['nft', '-f', '-'], stdin='''
        table bridge probes { chain forward {
            type filter hook forward priority 0
            ether type 0x88b5 drop
        }; }''')
    with checked_load(Path('wire', End(peer), End(guest)), '--size', '32K',
                      both=['--uc']):
        try:
            wait_for_traffic(guest, 'netdev')
            assert not guest.counters()['tx-fabric-bytes']
        finally:
            bridge.run(['nft', 'delete', 'table', 'bridge', 'probes'])
        wait_for_traffic(guest, 'fabric')


@pytest.mark.full
@paths('wire')
def test_tshark_decodes_uc_and_invalidation(path, bridge, tmp_path):
    file = tmp_path / 'roce.pcap'
    with capture(bridge, path, file):
        for size in 61, 3001:
            check(path, '-n', 4, '-s', size, both=['--uc'])
            check(path, '-n', 1, '-s', size, '-w', 2, '-o', 'send-inv')
    opcodes, lengths, keys, complaints = decode(
        file, 'infiniband.bth.opcode', 'infiniband.reth.dmalen',
        'infiniband.ieth')
    assert not complaints
    assert set(map(int, opcodes)) >= UC_SEND | UC_WRITE | RC_SEND_INVALIDATE
    assert set(lengths) >= {'61', '3001'}
    assert sum(map(bool, keys)) >= 2


@pytest.mark.full
def test_what_the_stock_provider_lacks_is_named(guests):
    peer, = guests.get('wire0')
    stock, = guests.boot(GuestSpec(stock=True))
    for server, client, options, message in [
            (stock, peer, '--windows 2', 'no memory window of type 2'),
            (stock, peer, '--uc', 'cannot create a UC QP'),
            (peer, stock, '-o atomic-write', r'ibv_wr_*(), with atomic-write'),
            (peer, stock, '--extended', 'an extended completion queue'),
            (peer, stock, '--resize-cq', 'cannot resize')]:
        with server.serve(['rdma-check', '--tcp'],
                          output=LISTENING) as listener:
            results = {
                client: client.run(['rdma-check', '--tcp', *options.split(),
                                    server.ip], check=False),
                server: listener.wait(check=False)}
        assert message in results[stock].stderr, results
        assert results[stock].status == results[peer].status == 1
    # As the requester, it can use our windows all the same.
    check(Path('wire', End(peer), End(stock)), '-n', 64, *SMALL, '-w', 2,
          '--zero-based', '-o', 'send,write,read,fetch-add')
